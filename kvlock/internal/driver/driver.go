// Package driver runs one key for one sidecar, as a step machine. Requests, the store's
// answers, hints and the time go in; reads, writes, replies and the next wake-up come out.
// It has no clock, goroutine or I/O, so the simulation runs it as it is.
//
// All that is pending is folded into one draft of the record (fold.go), with a verdict for each
// request. A verdict that changes anything, or says "not held", stands only once the draft's
// revision-checked write is acknowledged. A refusal also stands on a read begun after it was due.
package driver

import (
	"container/heap"
	"container/list"
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// Output is what the caller of [Driver.Step] must do.
type Output struct {
	Listen   bool      // pass on the key's hints and yields from now on, starting before IO
	IO       *IO       // start it, and report with Done within IOTimeout
	Yield    *Yield    // tell the other sidecars
	Messages []Message // send them, in order
	Endings  []rules.Ending

	Wake    clock.Instant // step again by then
	Starved bool          // step again as soon as I/O may start
	Upkeep  bool          // it looks after holders or waiters, who should not wait behind new requests
	Idle    bool          // the driver has nothing to do, and may be dropped
}

// Message is a reply or an event, and where it goes.
type Message struct {
	Send  func(protocol.Reply)
	Reply protocol.Reply
}

// Driver is one key on one sidecar. After any other call, the caller calls Step.
type Driver struct {
	Key  string
	node *Node
	now  clock.Instant
	out  Output

	open       timers
	inbox      []*Request // those that have not started, in order of arrival
	inboxStale bool       // some of them have started since it was last cleared
	due        []*Request // started lock requests whose attempt or last look is due

	contenders map[rules.Lease]*contender
	queue      list.List // of *contender, in order of arrival
	listBy     clock.Instant

	holds []*hold

	base    base
	link    link
	chores  chores
	yields  yields
	stopped string // why no more is granted
}

// New returns the driver of a key of which nothing is known.
func New(node *Node, key string) *Driver {
	return &Driver{Key: key, node: node, base: unknownBase()}
}

// Submit takes a request that has been checked. A lock request has its lease.
func (d *Driver) Submit(now clock.Instant, session *Session, request protocol.Request, send func(protocol.Reply)) *Request {
	r := &Request{
		Request: request, driver: d, session: session, send: send, serial: d.node.next(), lease: rules.LeaseOf(request.Lease),
		arrived: now, due: now.Add(request.Wait.Duration()), giveUp: now.Add(request.Patience() + grace),
	}
	r.wake = r.giveUp
	heap.Push(&d.open, r)
	d.inbox = append(d.inbox, r)
	session.open[r] = struct{}{}
	session.unstarted++
	d.base.expect(request.Op)
	d.link.listens = d.link.listens || request.Events && session.connected // a loss may come before the grant's own ack
	return r
}

// Tick sets the time, ahead of a call that ends requests.
func (d *Driver) Tick(now clock.Instant) { d.now = now }

// Stop ends the lock requests and the renewals, and releases nothing. What is left to do is finished as usual.
func (d *Driver) Stop(why string) {
	d.stopped = why
	d.failOpen(func(r *Request) bool { return r.Op == protocol.OpLock }, protocol.CodeUnavailable, why)
	for len(d.holds) > 0 {
		d.dropHold(d.holds[0])
	}
}

// Abort answers every open request.
func (d *Driver) Abort(why string) {
	d.failOpen(func(*Request) bool { return true }, protocol.CodeUnavailable, why)
}

func (d *Driver) failOpen(affected func(*Request) bool, code protocol.Code, message string) {
	for _, r := range slices.SortedFunc(slices.Values(d.open), bySerial) {
		if affected(r) {
			r.fail(code, "", message)
		}
	}
}

// Step does all that can be done at now. It starts I/O only if mayStart.
func (d *Driver) Step(now clock.Instant, mayStart bool) Output {
	d.now, d.out.Wake = now, clock.Never
	if d.node.rolledBack {
		d.failOpen((*Request).grants, protocol.CodeUnavailable, RolledBack)
	}
	d.adoptHint()
	d.tendHolds()
	for again := true; again; {
		d.runTimers()
		d.tendChores()
		again = d.link.pending == nil && d.busy() && d.work(mayStart)
	}
	if len(d.open) > 0 {
		d.wakeBy(d.open[0].wake)
	}
	d.out.Upkeep = len(d.holds) > 0 || len(d.open) > len(d.inbox) || d.chores.any()
	d.out.Idle = d.link.pending == nil && !d.busy()
	d.out.Listen = d.link.listens || d.link.writes >= listenAfterWrites || d.followed()
	out := d.out
	d.out = Output{}
	return out
}

func (d *Driver) busy() bool { return len(d.open) > 0 || len(d.holds) > 0 || d.chores.any() }

// followed reports whether somebody here waits to hear of a change.
func (d *Driver) followed() bool {
	return d.queue.Len() > 0 || slices.ContainsFunc(d.holds, func(h *hold) bool { return h.send != nil })
}

func (d *Driver) wakeBy(at clock.Instant) { d.out.Wake = min(d.out.Wake, at) }

// reached reports whether at has come, and if not has the driver woken then.
func (d *Driver) reached(at clock.Instant) bool {
	if at > d.now {
		d.wakeBy(at)
	}
	return at <= d.now
}

func (d *Driver) runTimers() {
	d.due = slices.DeleteFunc(d.due, func(r *Request) bool { return r.wake != r.giveUp }) // first, as one may be due again at once
	for len(d.open) > 0 && d.open[0].wake <= d.now {
		if r := d.open[0]; r.giveUp <= d.now {
			d.giveUp(r)
		} else {
			d.due = append(d.due, r)
			r.wakeAt(r.giveUp)
		}
	}
	if d.inboxStale {
		d.inbox, d.inboxStale = slices.DeleteFunc(d.inbox, func(r *Request) bool { return r.started }), false
	}
	d.due = slices.DeleteFunc(d.due, func(r *Request) bool { return r.answered })
}

// giveUp answers a request for which the store has not been heard in time.
func (d *Driver) giveUp(r *Request) {
	if r.Op == protocol.OpUnlock {
		d.cancelEarlier(r.lease, r)
		d.cancelUnstarted(r)
	}
	if r.started && !r.contender.mayHold() {
		if view := d.view(); view.Live(r.lease) == nil && !view.AdmitsSoon(r.claim(), rules.Place{}) {
			d.timeOut(r, view)
		}
	}
	r.fail(protocol.CodeUnavailable, "", d.link.explain())
}

// work makes one move, and reports whether another may be possible at once.
func (d *Driver) work(mayStart bool) (again bool) {
	switch {
	case !d.node.Clock.Known():
		d.out.Starved = true
	case !d.reached(d.link.retryAt):
	case d.base.outdated || d.base.rumour > d.base.highest:
		d.read(mayStart)
	case d.base.err != nil:
		d.refuseUnreadable(mayStart)
	default:
		return d.carryOut(d.fold(), mayStart)
	}
	return false
}

func (d *Driver) carryOut(p *plan, mayStart bool) (again bool) {
	if p.write {
		d.write(p, mayStart)
		return false
	}
	d.stopAsking()
	if d.standOnRead(p) {
		return true
	}
	if p.read || d.followed() && d.reached(d.base.asOf.Add(max(d.node.Poll, DefaultPoll))) {
		d.read(mayStart)
	}
	if next, ok := p.draft.NextChange(); ok && len(d.open) > 0 {
		d.wakeBy(d.node.Clock.When(d.now, next))
	}
	return false
}

func (d *Driver) refuseUnreadable(mayStart bool) {
	d.failOpen(func(r *Request) bool { return r.arrived <= d.base.asOf }, protocol.CodeInternal,
		"the stored record of this key cannot be read, as "+d.base.err.Error())
	d.chores = chores{}
	if len(d.open) > 0 {
		d.read(mayStart)
	}
}

func doubled(last, least time.Duration) time.Duration { return min(max(2*last, least), maxBackoff) }
