package guardian

import (
	"syscall"
	"time"
)

// directSignals are those that were sent to the guardian itself, whose pid is the one that `natslock status` shows.
// A service manager signals every process at once, so each is held back to see whether the front tells of it too.
type directSignals struct {
	held []syscall.Signal
	due  <-chan time.Time // nil while none is held
	told map[syscall.Signal]time.Time
}

func (d *directSignals) hold(s syscall.Signal) {
	if d.held = append(d.held, s); d.due == nil {
		d.due = time.After(maxFrontDelay)
	}
}

func (d *directSignals) noteOrder(s syscall.Signal) {
	if d.told == nil {
		d.told = map[syscall.Signal]time.Time{}
	}
	d.told[s] = time.Now()
}

// release returns the held signals that the front did not get at about the same time.
func (d *directSignals) release() (alone []syscall.Signal) {
	for _, s := range d.held {
		if time.Since(d.told[s]) > 2*maxFrontDelay {
			alone = append(alone, s)
		}
	}
	d.held, d.due = nil, nil
	return alone
}
