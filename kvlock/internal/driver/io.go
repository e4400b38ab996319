package driver

import (
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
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
	Refused         // the revision check failed, or another write was in flight; while two servers lead, the write may land all the same
	NotSent         // it never reached the store
	Unknown         // no answer came, so a write may have landed, or may land later
)

// Result is the store's answer.
type Result struct {
	Outcome  Outcome
	Revision uint64 // of what was written or read; 0 for no record
	Value    []byte // what was read
	Err      error  // for NotSent and Unknown
}

// storeIO is the state of the driver's reads and writes.
type storeIO struct {
	inFlight *operation // at most one, so that each write builds on the outcome of the last
	allowed  bool       // the current step may start one

	retryAt clock.Instant // nothing starts before this
	backoff time.Duration
	lastErr error

	writes    int
	contested bool   // others write to the key too, or a client wants to hear if they do
	refusedAt uint64 // if the last write was refused, one more than the revision that it expected
}

// operation is a read, or with a plan a write.
type operation struct {
	sent       clock.Instant
	plan       *plan
	record     *record.Record
	highestAck uint64 // the node's, when the write was sent
}

func (s *storeIO) pause(now clock.Instant, least time.Duration) {
	s.backoff = min(max(2*s.backoff, least), maxBackoff)
	s.retryAt = now.Add(s.backoff)
}

// refused pauses only for a second refusal at one revision, since the read in between then showed nothing new.
func (s *storeIO) refused(now clock.Instant, expected uint64) {
	if s.refusedAt == expected+1 {
		s.pause(now, backoffAfterRefusal)
	} else {
		s.backoff = 0
	}
	s.contested, s.refusedAt = true, expected+1
}

// whySilent is the message for a request that the store has not answered in time.
func (s *storeIO) whySilent() string {
	if s.lastErr != nil {
		return "the store cannot be used, so the outcome is unknown: " + s.lastErr.Error()
	}
	return "the store did not answer in time, so the outcome is unknown"
}

func (d *Driver) read() {
	if d.out.Blocked = !d.store.allowed; d.store.allowed {
		d.store.inFlight, d.out.IO, d.snapshot.reported = &operation{sent: d.timer.now}, &IO{}, 0
	}
}

func (d *Driver) write(p *plan) {
	if d.yields.mustWait(&d.timer, p.draft.Now) {
		return
	}
	if d.out.Blocked = !d.store.allowed; d.out.Blocked {
		return
	}
	next, value := p.draft.Finish()
	d.store.inFlight = &operation{sent: d.timer.now, plan: p, record: next, highestAck: d.node.highestAck}
	d.store.writes++
	d.cleanup.queueStored = d.cleanup.queueStored || p.hasQueue
	d.out.IO = &IO{Value: value, Expect: d.snapshot.record.Revision, TTL: p.draft.Lifetime()}
	for i := range p.verdicts {
		switch v := &p.verdicts[i]; v.kind {
		case granted:
			v.request.contender.grant.writeSent()
		case removed:
			d.attachments.noteUnlock(v.request, v.removal)
		}
	}
}

// Done takes the result of the I/O that Step asked for.
func (d *Driver) Done(now clock.Instant, result Result) {
	op := d.store.inFlight
	d.timer.now, d.store.inFlight, d.store.lastErr = now, nil, result.Err
	d.node.Answered(op.sent, now)
	if op.plan != nil {
		d.writeDone(op, result)
	} else if result.Outcome == OK {
		d.snapshot.decode(result.Value, result.Revision, op.sent)
		d.snapshotChanged()
	}
	if result.Outcome == NotSent || result.Outcome == Unknown {
		d.node.Trouble(now)
		d.store.pause(now, backoffAfterFailure)
	}
	d.snapshot.outdated = result.Outcome != OK
}

func (d *Driver) writeDone(op *operation, result Result) {
	now, expected := d.timer.now, d.snapshot.record.Revision
	for i := range op.plan.verdicts {
		switch v := &op.plan.verdicts[i]; v.kind {
		case granted:
			v.request.contender.grant.writeDone(result.Outcome)
		case removed:
			v.request.removals.writeDone(v.removal, result.Outcome, expected)
		}
	}
	switch result.Outcome {
	case Refused:
		d.store.refused(now, expected)
		d.yields.refused(&d.out, d.node.ID, now.Sub(op.sent))
	case Unknown:
		d.cleanup.noteUnknownWrite(expected)
	case OK:
		d.node.Acked(result.Revision, op.highestAck)
		d.store.backoff, d.store.refusedAt, d.contenders.listBy = 0, 0, 0
		d.yields.finish(&d.out, d.node.ID)
		d.cleanup.written(&op.plan.cleanup, op.plan.hasQueue)
		d.out.Transitions = append(d.out.Transitions, op.plan.draft.Transitions...)
		op.record.SetRevision(result.Revision)
		d.snapshot.setWritten(op.record, op.sent)
		d.snapshotChanged()
		d.answerFromWrite(op.plan)
	}
}

// snapshotChanged tells the connections whose grants the new record no longer has.
func (d *Driver) snapshotChanged() {
	if d.snapshot.err == nil && !d.mayBeStale() {
		d.tellLosses(d.attachments.update(d.snapshot.record, d.timer.now, &d.node.Clock))
	}
}

// mayBeStale reports whether a read has contradicted what the driver knows. Only a write can tell a stale
// read from a record that the store has lost. A record that vanishes is no surprise unless we were in it.
func (d *Driver) mayBeStale() bool {
	return d.snapshot.wentBack() || d.snapshot.vanished() && (len(d.attachments) > 0 || d.cleanup.queueStored)
}

// freshSince reports whether the snapshot shows the store as it was at or after an instant.
func (d *Driver) freshSince(at clock.Instant) bool { return d.snapshot.asOf >= at && !d.mayBeStale() }
