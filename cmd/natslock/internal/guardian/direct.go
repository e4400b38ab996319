package guardian

import (
	"slices"
	"syscall"
	"time"
)

// directSignals delays the signals that were sent to the guardian itself, whose pid `natslock status` shows.
// A service manager signals every process at once. The delay shows whether the launcher got the signal too, so that
// the command gets it only once.
type directSignals struct {
	held      []heldSignal                 // oldest first, at most one for each signal
	due       <-chan time.Time             // fires for the oldest; nil while none is held
	forwarded map[syscall.Signal]time.Time // when the launcher last reported each signal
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

func (d *directSignals) noteForwarded(s syscall.Signal) {
	if d.forwarded == nil {
		d.forwarded = map[syscall.Signal]time.Time{}
	}
	d.forwarded[s] = time.Now()
}

// release returns the signal that is due. It came alone unless the launcher got it at about the same time.
func (d *directSignals) release() (s syscall.Signal, alone bool) {
	oldest := d.held[0]
	d.held = d.held[1:]
	d.schedule()
	return oldest.signal, oldest.since.Sub(d.forwarded[oldest.signal]) > maxLauncherDelay
}

func (d *directSignals) schedule() {
	if d.due = nil; len(d.held) > 0 {
		d.due = time.After(maxLauncherDelay - time.Since(d.held[0].since))
	}
}
