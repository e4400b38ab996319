package guardian

import (
	"slices"
	"syscall"
	"time"
)

// directSignals are those that were sent to the guardian itself, whose pid is the one that `natslock status` shows.
// A service manager signals every process at once, so each is held back to see whether the front tells of it too.
type directSignals struct {
	held []heldSignal     // oldest first, and one of a kind
	due  <-chan time.Time // for the oldest; nil while none is held
	told map[syscall.Signal]time.Time
}

type heldSignal struct {
	signal syscall.Signal
	since  time.Time
}

func (d *directSignals) hold(s syscall.Signal) {
	if !slices.ContainsFunc(d.held, func(h heldSignal) bool { return h.signal == s }) {
		d.held = append(d.held, heldSignal{s, time.Now()})
		d.schedule()
	}
}

func (d *directSignals) noteOrder(s syscall.Signal) {
	if d.told == nil {
		d.told = map[syscall.Signal]time.Time{}
	}
	d.told[s] = time.Now()
}

// release returns the signal that is due. It came alone unless the front got it at about the same time.
func (d *directSignals) release() (s syscall.Signal, alone bool) {
	oldest := d.held[0]
	d.held = d.held[1:]
	d.schedule()
	return oldest.signal, oldest.since.Sub(d.told[oldest.signal]) > maxFrontDelay
}

func (d *directSignals) schedule() {
	if d.due = nil; len(d.held) > 0 {
		d.due = time.After(maxFrontDelay - time.Since(d.held[0].since))
	}
}
