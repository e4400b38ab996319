package driver

import (
	"maps"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// observers are the status requests that wait for the holders to change. They share the driver's hints and
// reads, so a thousand cost the store no more than one.
type observers struct {
	open    map[*Request]struct{}
	version string        // that they all wait to change from
	changed clock.Instant // when the snapshot first showed another version; 0 if it has not
}

// serveStatus answers a new status, or lets it wait. It returns false if that needs a fresher snapshot.
func (d *Driver) serveStatus(r *Request, status func() protocol.Reply) bool {
	obs, fresh := &d.observers, d.freshSince(r.arrived)
	if waits := r.due > d.timer.now && (fresh || len(obs.open) > 0) && r.ChangedFrom == status().Version; !waits {
		if fresh {
			d.answer(r, status())
		}
		return fresh
	}
	if len(obs.open) == 0 {
		*obs = observers{open: map[*Request]struct{}{}, version: r.ChangedFrom}
	} else if obs.version != r.ChangedFrom {
		return false // the others are about to be answered
	}
	obs.open[r] = struct{}{}
	d.requests.start(r)
	d.requests.wakeAt(r, r.due)
	return true
}

// serveObservers answers those whose key has changed, or whose time is up. It returns false if that needs a
// fresher snapshot: a lease that looks expired may have been renewed by a write whose hint was lost.
func (d *Driver) serveObservers(status func() protocol.Reply) bool {
	obs := &d.observers
	if len(obs.open) == 0 {
		return true
	}
	if status().Version != obs.version {
		if obs.changed = earliest(obs.changed, d.timer.now); !d.freshSince(obs.changed) {
			return false
		}
		for _, r := range slices.SortedFunc(maps.Keys(obs.open), bySerial) {
			d.answer(r, status())
		}
		return true
	}
	obs.changed = 0
	fresh := true
	for _, r := range d.requests.due {
		switch {
		case r.Op != protocol.OpStatus:
		case d.freshSince(max(r.arrived, r.due.Add(-2*DefaultPoll))):
			d.answer(r, status())
		default:
			fresh = false
		}
	}
	return fresh
}
