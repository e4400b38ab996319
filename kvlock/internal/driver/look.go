package driver

// What the driver tells those who look for more waiters than a record lists. No lock depends on it.

import (
	"iter"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

func (n *Node) addWaiter(c *contender, key string) {
	if n.Waiters++; c.Owner == "" {
		return
	}
	if n.waitsOf == nil {
		n.waitsOf = map[string]map[*contender]string{}
	}
	if n.waitsOf[c.Owner] == nil {
		n.waitsOf[c.Owner] = map[*contender]string{}
	}
	n.waitsOf[c.Owner][c] = key
}

func (n *Node) removeWaiter(c *contender) {
	n.Waiters--
	if delete(n.waitsOf[c.Owner], c); len(n.waitsOf[c.Owner]) == 0 {
		delete(n.waitsOf, c.Owner)
	}
}

// Wait is a waiter, with its key and its lease.
type Wait struct {
	Key    string        `json:"key"`
	Lease  record.Lease  `json:"lease"`
	Waiter record.Waiter `json:"waiter"`
}

// WaitsOf yields an owner's waiters on this sidecar, in no order.
func (n *Node) WaitsOf(owner string) iter.Seq[Wait] {
	return func(yield func(Wait) bool) {
		for c, key := range n.waitsOf[owner] {
			if !yield(Wait{key, c.requests[0].lease, c.Waiter}) {
				return
			}
		}
	}
}

// WaitersBefore counts this sidecar's waiters that are ahead of a rank.
func (d *Driver) WaitersBefore(rank record.Rank) (count int) {
	for c := range d.contenders.waiting(nil) {
		if c.Rank() >= rank {
			break
		}
		count++
	}
	return count
}

// Answered reports whether the request's answer has been put in an [Output].
func (r *Request) Answered() bool { return r.answered }

// Queue returns this sidecar's waiters, without those whose leases are among the holders. It lists the first limit
// of them, and counts the rest.
func (d *Driver) Queue(limit int, holders []record.Lease) record.Queue {
	return d.contenders.stored(d.node, d.contenders.holding(holders), limit)
}

// View returns the key as it stands, with up to limit of this sidecar's waiters as they are now. It is the caller's to change.
func (d *Driver) View(limit int) *rules.Draft {
	view := d.node.draft(d.snapshot.record, d.timer.now)
	view.SetQueue(d.Queue(limit, view.Leases()))
	return view
}
