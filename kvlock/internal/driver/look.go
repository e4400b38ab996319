package driver

// What the driver tells those who list more waiters than a record has. None of it changes the driver.

import (
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// Answered reports whether the request's answer has been put in an [Output].
func (r *Request) Answered() bool { return r.answered }

// Queue returns this sidecar's waiters. It lists the first limit of them, and counts the rest.
func (d *Driver) Queue(limit int) record.Queue {
	queue := record.Queue{ID: d.node.ID, Sidecar: d.node.Name}
	for c := range d.contenders.waiting(nil) {
		if len(queue.Waiters) == limit {
			queue.More, queue.MoreSince, queue.MorePriority = d.contenders.queue.Len()-limit, c.Since, c.Priority
			break
		}
		queue.Waiters = append(queue.Waiters, c.Waiter)
	}
	return queue
}

// View returns the key as the last step's status saw it, with up to limit of this sidecar's waiters. It is the caller's to change.
func (d *Driver) View(limit int) *rules.Draft {
	view := d.view()
	view.SetQueue(d.Queue(limit))
	return view
}
