package driver

// Every write to a key reaches every sidecar that waits for it. With dozens of them, sending and reading all those
// records, and writing each new waiter at once, would cost more than the locks do. Neither rule here changes who is
// granted the key.

import (
	"time"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

const (
	maxListDelay = time.Second

	// maxHintPause bounds how late a cancel is seen, or a turn that has come sooner than expected.
	maxHintPause = 100 * time.Millisecond
	// minPausedHandOffs is how many a pause must span, for their hints to cost more than the read that ends it.
	minPausedHandOffs = 2
)

// listDelay is how long a change to the back of a queue may wait for a write to share. In a crowd a sidecar's next
// write is a whole round of the others away.
func listDelay(r *record.Record) time.Duration {
	return min(listWithin*time.Duration(max(len(r.Queues)-rules.FewQueues, 1)), maxListDelay)
}

// pauseHints has a driver that is far back in a busy queue stop listening. Each sidecar that is ahead has the key
// first, so the driver reads it again when half of them should have had it.
func (d *Driver) pauseHints(view *rules.Draft) {
	pace, known := view.Pace()
	if d.hintsPaused() || !known || !d.onlyWaits() {
		return
	}
	ahead := rules.QueuesAhead(d.snapshot.record, d.node.ID)
	if pause := min(time.Duration(ahead)*pace/2, maxHintPause); pace > 0 && pause >= minPausedHandOffs*pace {
		d.hintsResume = d.timer.now.Add(pause)
		d.timer.wakeBy(d.hintsResume)
		d.yields.askers = nil // it would not hear that they are done
	}
}

// hintsPaused reports whether the snapshot is falling behind. The next read ends that, and comes before any write.
func (d *Driver) hintsPaused() bool { return d.hintsResume != 0 }

// onlyWaits reports whether the driver has nothing to do but wait in the queue.
func (d *Driver) onlyWaits() bool {
	return len(d.requests.open) == d.contenders.queue.Len() && len(d.attachments) == 0 && !d.snapshot.record.Tickets.Any()
}
