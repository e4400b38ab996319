package driver

// A lease ends by time alone, and the next write of its key stores that ending. If nobody wants the key there is no
// next write, and the ending would never reach the history or the metrics. So the sidecar that last wrote the key
// makes one. The revision check lets only one sidecar store an ending, so only one reports it.

import (
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
)

// expiryWrittenAfter leaves the write to a waiter, if there is one, whose grant can share it.
const expiryWrittenAfter = 500 * time.Millisecond

// Expiry is a lease whose end this sidecar must write, unless the key is written before. The zero value is none.
type Expiry struct {
	revision uint64
	writeAt  clock.Time
}

// OnlyExpiry returns an idle driver's expiry, if that is all that it would wake up for. The caller may then drop the
// driver, and keep just this for [Driver.SetExpiry], so that a held lock costs little memory.
func (d *Driver) OnlyExpiry() (e Expiry, only bool) {
	return d.expiry, d.expiry != Expiry{} && d.duty.wake == clock.Never
}

// SetExpiry gives a new driver what OnlyExpiry returned for the last one of its key.
func (d *Driver) SetExpiry(e Expiry) {
	d.expiry, d.snapshot.held = e, true
}

// watchExpiry takes the driver's own acknowledged write.
func (d *Driver) watchExpiry(written *record.Record) {
	d.expiry = Expiry{}
	for i := range written.Holders {
		h := &written.Holders[i]
		if at := h.EndsAt.Add(expiryWrittenAfter); h.Ended == "" && !d.stopped && (d.expiry.writeAt == 0 || at < d.expiry.writeAt) {
			d.expiry = Expiry{revision: written.Revision, writeAt: at}
		}
	}
}

// reviewExpiry leaves the expiry to another sidecar that has written the key since.
func (d *Driver) reviewExpiry() {
	if d.snapshot.record.Revision > d.expiry.revision {
		d.expiry = Expiry{}
	}
}

func (d *Driver) expiryDue() bool {
	return d.expiry.writeAt != 0 && d.expiry.writeAt <= d.node.Clock.At(d.timer.now).Early
}

func (d *Driver) expiryWake() clock.Instant {
	if d.expiry.writeAt == 0 || d.expiryDue() {
		return clock.Never
	}
	return d.node.Clock.When(d.timer.now, d.expiry.writeAt)
}

// prepareExpiry has the record read if the driver does not have it, and gives up if the record has gone or the store stays away.
func (d *Driver) prepareExpiry() {
	if !d.expiryDue() {
		return
	}
	d.cleanup.keepTrying(d.timer.now, 0) // its write may get no answer, and only a later one shows who watches the next expiry
	switch s := &d.snapshot; {
	case d.store.inFlight != nil:
	case d.node.Clock.At(d.timer.now).Early.Sub(d.expiry.writeAt) > minCleanupTime:
		d.expiry = Expiry{}
	case s.guessed:
		s.outdated = true
	case s.record.Revision == 0 && !s.outdated:
		d.expiry = Expiry{}
	}
}

func (d *Driver) expiryNeedsWrite() bool { return d.expiryDue() && d.snapshot.record.Revision != 0 }
