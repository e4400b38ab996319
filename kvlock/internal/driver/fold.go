package driver

import (
	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// plan is one fold: the next record, and what each request is told if it holds good.
type plan struct {
	at       clock.Instant
	draft    *rules.Draft
	verdicts []verdict

	write    bool // the verdicts stand only if the draft is written
	read     bool // something waits for a fresher base
	hurry    bool // requests wait behind others, so no write is put off
	unlisted bool // new waiters wait for a later write

	lists           bool // the draft has a queue of this sidecar
	served          int  // queued contenders that the draft has as holders
	orphans, closed int  // how many of those chores it does
}

// fold applies all that is pending to a draft of the base.
func (d *Driver) fold() *plan {
	p := &plan{at: d.now, draft: d.base.record.At(d.node.Clock.At(d.now)), write: d.suspect()}
	changes, locks := d.admit(p)
	d.cancelUnlockedElsewhere()
	d.foldOrphans(p)
	for _, r := range changes {
		d.foldChange(p, r)
	}
	d.foldClosed(p)
	d.foldRenewals(p)
	d.foldLocks(p, locks)
	d.foldQueue(p)
	return p
}

// admit returns the requests that this fold gives a verdict on. It answers those that only look.
func (d *Driver) admit(p *plan) (changes, locks []*Request) {
	var earlier order
	locks = append(locks, d.due...)
	for i, r := range d.inbox {
		k := r.kind()
		switch {
		case !earlier.allows(r):
			k, p.hurry = everyKind, true
		case k == look:
			d.look(p, r)
		case k == change:
			changes = append(changes, r)
		default:
			d.join(r)
			locks = append(locks, r)
		}
		if !r.answered && i < len(d.inbox)-1 {
			earlier.note(r, k)
		}
	}
	p.hurry = p.hurry || len(d.inbox) >= maxUnlisted
	return changes, locks
}

func (d *Driver) look(p *plan, r *Request) {
	if !d.freshSince(r.arrived) {
		p.read = true
		return
	}
	status := d.view().Status(d.Key)
	r.answer(protocol.Reply{Result: protocol.ResultSuccess, Holders: status.Holders, Waiters: status.Waiters, WaiterCount: status.WaiterCount})
}

// foldQueue brings this sidecar's queue in the draft up to date.
func (d *Driver) foldQueue(p *plan) {
	queue := d.ownQueue(p.draft.Listable(d.node.ID), p)
	p.lists = len(queue.Waiters)+queue.More > 0
	switch p.draft.SetQueue(queue) {
	case rules.Urgent:
		p.write = true
	case rules.CanWait:
		d.listWithin(listWithin)
		p.unlisted = true
		p.write = p.write || p.hurry || d.reached(d.listBy)
	case rules.Unchanged:
		d.listBy = 0
		d.chores.listed = p.lists || p.write && d.chores.listed
	}
}
