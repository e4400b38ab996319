package guardian

import (
	"math/rand/v2"
	"os/signal"
	"slices"
	"syscall"
	"testing"
)

// A signal to the shell stands for one to the group, which would reach the test too.
func signalWitness(t *testing.T, w *witness, s syscall.Signal) {
	t.Helper()
	if err := w.shell.Process.Signal(s); err != nil {
		t.Fatal(err)
	}
}

func TestTheWitnessTellsOfEverySignalOnceInAnyOrder(t *testing.T) {
	w := startWitness()
	defer w.dismiss()
	signals := slices.DeleteFunc(slices.Clone(passedSignals), func(s syscall.Signal) bool { return signal.Ignored(s) })
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 300 {
		sent := map[syscall.Signal]bool{}
		for _, s := range signals {
			if sent[s] = random.IntN(2) == 0; sent[s] {
				signalWitness(t, w, s)
			}
		}
		random.Shuffle(len(signals), func(i, j int) { signals[i], signals[j] = signals[j], signals[i] })
		for _, s := range signals {
			if seen := w.claim(s); seen != sent[s] {
				t.Fatalf("round %d: %v was sent: %t, and seen: %t", round, s, sent[s], seen)
			}
		}
	}
}

func TestTheWitnessOutlastsAStopAndItsShellsDeath(t *testing.T) {
	w := startWitness()
	defer w.dismiss()
	signalWitness(t, w, syscall.SIGSTOP)
	signalWitness(t, w, syscall.SIGTERM)
	if !w.claim(syscall.SIGTERM) {
		t.Error("a stopped shell did not tell of its signal")
	}

	signalWitness(t, w, syscall.SIGKILL)
	if w.claim(syscall.SIGTERM) {
		t.Error("a dead shell told of a signal")
	}
	w.catchUp()
	signalWitness(t, w, syscall.SIGUSR1)
	signalWitness(t, w, syscall.SIGTERM)
	if seen := w.unclaimed(); len(seen) != 2 {
		t.Errorf("the new shell saw %v, not two signals", seen)
	}
}
