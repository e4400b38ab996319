package driver

import (
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// contender is the open lock requests of one lease. They share a place in the queue.
type contender struct {
	rules.Waiter
	requests []*Request    // in order of arrival; never empty
	place    *list.Element // while any of them queues

	stamp   string // of its grant, until a request has been told of it
	writing bool   // its grant is in the write that is in flight
	doubt   bool   // its grant may be in the record, with nobody told
	served  *plan  // the last fold in which it held the key
}

func (c *contender) mayHold() bool { return c.writing || c.doubt }

// join enters a lock request among the contenders, once.
func (d *Driver) join(r *Request) {
	if r.contender != nil {
		return
	}
	c := d.contenders[r.lease]
	if c == nil {
		c = &contender{Waiter: rules.Waiter{Claim: r.claim()}, stamp: r.stamp()}
		if d.contenders == nil {
			d.contenders = map[rules.Lease]*contender{}
		}
		d.contenders[r.lease] = c
	} else if field := c.Differs(r.claim()); field != "" {
		r.answer(differs(r, field))
		return
	}
	r.contender, c.requests = c, append(c.requests, r)
	if r.queues() && c.place == nil {
		d.enqueue(c, r)
	}
}

func differs(r *Request, field string) protocol.Reply {
	return r.ErrorReply(&protocol.Error{
		Code: protocol.CodeInvalidRequest, Field: field,
		Message: fmt.Sprintf("this lease is in use with another %s; repeat the same %[1]s, or use a new lease", field),
	})
}

func (d *Driver) enqueue(c *contender, r *Request) {
	c.Since = d.node.Clock.At(r.arrived).Middle()
	if last := d.queue.Back(); last != nil {
		c.Since = max(c.Since, last.Value.(*contender).Since+1)
	}
	c.place = d.queue.PushBack(c)
	d.node.Waiters++
	if r.Events {
		d.listWithin(listWithEventsWithin)
	}
}

func (d *Driver) listWithin(span time.Duration) {
	if by := d.now.Add(span); d.listBy == 0 || by < d.listBy {
		d.listBy = by
	}
}

// leave takes an answered request out. The last one leaves behind the chore of giving back a grant that nobody knows of.
func (d *Driver) leave(r *Request) {
	c := r.contender
	c.requests = slices.DeleteFunc(c.requests, func(other *Request) bool { return other == r })
	if c.place != nil && !slices.ContainsFunc(c.requests, (*Request).queues) {
		d.queue.Remove(c.place)
		c.place = nil
		d.node.Waiters--
	}
	if len(c.requests) > 0 {
		return
	}
	delete(d.contenders, r.lease)
	if c.mayHold() {
		d.chores.orphans = append(d.chores.orphans, c.stamp)
		d.keepChoresFor(max(r.LeaseLength(), r.MinHold.Duration()))
	}
}

// ownQueue returns the waiters that p leaves waiting, with at most listed of them by name.
func (d *Driver) ownQueue(listed int, p *plan) rules.Queue {
	queue := rules.Queue{ID: d.node.ID, Sidecar: d.node.Name}
	for place := d.queue.Front(); place != nil; place = place.Next() {
		c := place.Value.(*contender)
		if c.served == p {
			continue
		}
		if len(queue.Waiters) == listed {
			queue.More, queue.MoreSince = d.queue.Len()-p.served-listed, c.Since
			break
		}
		queue.Waiters = append(queue.Waiters, c.Waiter)
	}
	return queue
}

// cancelEarlier cancels the requests of a lease that came before an unlock.
func (d *Driver) cancelEarlier(lease rules.Lease, unlock *Request) {
	d.cancel(lease, func(r *Request) bool {
		unlock.cancelled = unlock.cancelled || r.serial < unlock.serial
		return r.serial < unlock.serial
	})
}

// cancelUnstarted reaches the requests that cancelEarlier cannot, while no fold has run.
func (d *Driver) cancelUnstarted(unlock *Request) {
	for _, r := range d.inbox {
		if r.serial >= unlock.serial {
			return
		}
		if r.Op == protocol.OpLock && r.lease == unlock.lease {
			r.Cancel()
		}
	}
}

// cancelUnlockedElsewhere cancels the requests whose lease another sidecar has unlocked since they came.
func (d *Driver) cancelUnlockedElsewhere() {
	if len(d.contenders) == 0 {
		return
	}
	for _, entries := range []rules.History{d.base.record.Ended, d.base.record.Cancelled} {
		for _, e := range entries {
			if (e.How == "" || e.How == protocol.EndedReleased) && !d.node.owns(e.By) {
				d.cancel(e.Lease, func(r *Request) bool {
					return r.seen != 0 && r.seen < e.Revision || d.node.Clock.At(r.arrived).Late < e.At
				})
			}
		}
	}
}

func (d *Driver) cancel(lease rules.Lease, earlier func(*Request) bool) {
	var requests []*Request
	if c := d.contenders[lease]; c != nil {
		requests = slices.Clone(c.requests)
	} else if lease.NamesOwner() {
		requests = slices.DeleteFunc(slices.SortedFunc(slices.Values(d.open), bySerial), func(r *Request) bool {
			return r.contender == nil || rules.WaitsOf(r.Owner) != lease
		})
	}
	for _, r := range requests {
		if earlier(r) {
			r.Cancel()
		}
	}
}
