package driver

import (
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// IO is a read of the key, or with a Value a revision-checked write.
type IO struct {
	Value  []byte
	Expect uint64 // 0 for no record
	TTL    time.Duration
}

// Outcome is how I/O came out.
type Outcome int

// The outcomes.
const (
	OK      Outcome = iota
	Refused         // the write's revision check failed, or another write was in flight; while two servers lead, it may land all the same
	NotSent         // it never reached the store
	Unknown         // a write may have landed, or may yet
)

// Result is the store's answer.
type Result struct {
	Outcome  Outcome
	Revision uint64 // of what was written or read; 0 for no record
	Value    []byte // what was read
	Err      error  // for NotSent and Unknown
}

// link is the driver's dealings with the store.
type link struct {
	pending *pending // one at a time
	retryAt clock.Instant
	backoff time.Duration
	lastErr error

	writes    int
	listens   bool   // the key is contested, or somebody wants to hear of a loss
	refusedAt uint64 // one more than the revision that the last write expected, if it was refused
}

type pending struct {
	sent       clock.Instant
	plan       *plan // nil for a read
	record     *rules.Record
	highestAck uint64
}

func (l *link) explain() string {
	if l.lastErr != nil {
		return "the store cannot be used, so the outcome is unknown: " + l.lastErr.Error()
	}
	return "the store did not answer in time, so the outcome is unknown"
}

func (d *Driver) read(mayStart bool) {
	if d.out.Starved = !mayStart; mayStart {
		d.link.pending, d.out.IO, d.base.rumour = &pending{sent: d.now}, &IO{}, 0
	}
}

func (d *Driver) write(p *plan, mayStart bool) {
	if d.yielding() {
		return
	}
	if d.out.Starved = !mayStart; !mayStart {
		return
	}
	record := p.draft.Finish()
	d.link.pending = &pending{sent: d.now, plan: p, record: record, highestAck: d.node.highestAck}
	d.link.writes++
	d.chores.listed = d.chores.listed || p.lists
	d.out.IO = &IO{Value: record.Encode(), Expect: d.base.revision, TTL: record.Lifetime(p.draft.Now)}
	for i := range p.verdicts {
		d.sending(&p.verdicts[i])
	}
}

// Done takes the result of the I/O that Step asked for.
func (d *Driver) Done(now clock.Instant, result Result) {
	io := d.link.pending
	d.now, d.link.pending, d.link.lastErr = now, nil, result.Err
	d.node.Answered(io.sent, now)
	if io.plan != nil {
		for i := range io.plan.verdicts {
			d.sent(&io.plan.verdicts[i], result.Outcome)
		}
	}
	switch {
	case result.Outcome == Refused:
		d.refused(now.Sub(io.sent))
	case result.Outcome != OK:
		d.failed(io.plan != nil && result.Outcome == Unknown)
	case io.plan != nil:
		d.acked(io, result.Revision)
	default:
		d.decodeBase(result.Value, result.Revision, io.sent)
	}
}

func (d *Driver) acked(io *pending, revision uint64) {
	d.node.Acked(revision, io.highestAck)
	d.link.backoff, d.link.refusedAt, d.listBy = 0, 0, 0
	d.stopAsking()
	d.chores.done(io.plan)
	d.out.Endings = append(d.out.Endings, io.plan.draft.Endings...)
	io.record.Settle(revision)
	d.base.highest, d.base.deleted = revision, false
	d.setBase(io.record, revision, io.sent, nil)
	d.standOnWrite(io.plan)
}

func (d *Driver) refused(trip time.Duration) {
	d.link.listens, d.base.outdated = true, true
	if again := d.link.refusedAt == d.base.revision+1; again { // so the read in between showed nothing new
		d.pause(backoffAfterRefusal)
	} else {
		d.link.backoff = 0
	}
	d.link.refusedAt = d.base.revision + 1
	d.askToYield(trip)
}

func (d *Driver) failed(mayHaveLanded bool) {
	d.node.Trouble(d.now)
	d.pause(backoffAfterFailure)
	if mayHaveLanded {
		d.chores.doubt = true
		d.chores.strayCreate = d.chores.strayCreate || d.base.revision == 0
	}
	d.base.outdated = true
}

func (d *Driver) pause(least time.Duration) {
	d.link.backoff = doubled(d.link.backoff, least)
	d.link.retryAt = d.now.Add(d.link.backoff)
}
