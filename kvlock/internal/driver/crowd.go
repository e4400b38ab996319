package driver

// Every write to a key reaches every sidecar that waits for it. With dozens of them, reading all those records, and
// writing each new waiter at once, would cost more than the locks do. Neither rule here changes who is granted the key.

import (
	"time"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

const (
	maxListDelay = time.Second

	// lookWithin is the longest that a hint is put off, which bounds how late a cancel or a challenge is seen.
	lookWithin = 50 * time.Millisecond
	// nearTheFront is how many sidecars may be ahead of one that looks at every hint.
	nearTheFront = 2
	// maxUnseenHints keeps the record's short lists of endings and cancels from running past a waiter that they concern.
	maxUnseenHints = record.MaxEndings / 2
)

// listDelay is how long a change to the back of a queue may wait for a write to share. In a crowd a sidecar's next
// write is a whole round of the others away.
func listDelay(r *record.Record) time.Duration {
	return min(listWithin*time.Duration(max(len(r.Queues)-rules.FewQueues, 1)), maxListDelay)
}

// putsOffHint reports whether the newest hint can wait. Each sidecar that is ahead needs a write to leave the queue,
// so it is not this one's turn before there have been as many hints.
func (d *Driver) putsOffHint() bool {
	s := &d.snapshot
	if s.hintValue == nil || s.needsRead() || !d.onlyWaits() {
		return false
	}
	if s.unseenHints > min(rules.QueuesAhead(s.record, d.node.ID)-nearTheFront, maxUnseenHints) {
		return false
	}
	if s.lookBy == 0 {
		s.lookBy = d.timer.now.Add(lookWithin)
	}
	return !d.timer.reached(s.lookBy)
}

// onlyWaits reports whether the driver has nothing to do but wait in a long queue.
func (d *Driver) onlyWaits() bool {
	stored, listBy := d.snapshot.record, d.contenders.listBy
	wantsToWrite := d.yields.since != 0 || d.cleanup.needsWrite() || listBy != 0 && listBy <= d.timer.now
	return len(stored.Queues) > rules.FewQueues && !stored.Tickets.Any() && !wantsToWrite && len(d.attachments) == 0 &&
		len(d.requests.open) == d.contenders.queue.Len() && len(d.requests.inbox)+len(d.requests.due) == 0
}
