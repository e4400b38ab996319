package guardian

import (
	"math/rand/v2"
	"os/signal"
	"slices"
	"syscall"
	"testing"
)

// A signal to the shell stands for one to the group, which would reach the test too.
func signalMonitor(t *testing.T, m *monitor, s syscall.Signal) {
	t.Helper()
	if err := m.shell.Process.Signal(s); err != nil {
		t.Fatal(err)
	}
}

func TestTheMonitorTellsOfEverySignalOnceInAnyOrder(t *testing.T) {
	m := startMonitor()
	defer m.stop()
	signals := slices.DeleteFunc(slices.Clone(passedSignals), func(s syscall.Signal) bool { return signal.Ignored(s) })
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 300 {
		sent := map[syscall.Signal]bool{}
		for _, s := range signals {
			if sent[s] = random.IntN(2) == 0; sent[s] {
				signalMonitor(t, m, s)
			}
		}
		random.Shuffle(len(signals), func(i, j int) { signals[i], signals[j] = signals[j], signals[i] })
		for _, s := range signals {
			if seen := m.claim(s); seen != sent[s] {
				t.Fatalf("round %d: %v was sent: %t, and seen: %t", round, s, sent[s], seen)
			}
		}
	}
}

func TestTheMonitorOutlastsAStopAndItsShellsDeath(t *testing.T) {
	m := startMonitor()
	defer m.stop()
	signalMonitor(t, m, syscall.SIGSTOP)
	signalMonitor(t, m, syscall.SIGTERM)
	if !m.claim(syscall.SIGTERM) {
		t.Error("a stopped shell did not tell of its signal")
	}

	signalMonitor(t, m, syscall.SIGKILL)
	if m.claim(syscall.SIGTERM) {
		t.Error("a dead shell told of a signal")
	}
	m.refresh()
	signalMonitor(t, m, syscall.SIGUSR1)
	signalMonitor(t, m, syscall.SIGTERM)
	if seen := m.unclaimed(); len(seen) != 2 {
		t.Errorf("the new shell saw %v, not two signals", seen)
	}
}
