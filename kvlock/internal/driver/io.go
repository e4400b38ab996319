package driver

import (
	"cmp"
	"fmt"
	"time"

	"github.com/natslock/natslock/internal/backoff"
	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/plan"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// IO is a read of the key, or with a Value a revision-checked write.
type IO struct {
	Value  []byte
	Expect uint64 // 0 for no record
	TTL    time.Duration

	// A read fetches the parts that PartNames has too. A write stores Parts and then the record, in one atomic batch.
	PartNames []record.PartName
	Parts     []record.PartWrite

	Joined []JoinedIO // writes of other keys, which that batch stores first

	HasTickets bool // the write puts this sidecar in charge of tickets, so the others must know that it is alive
}

// JoinedIO is another key's part in a write.
type JoinedIO struct {
	Key string
	*IO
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
	Revision uint64          // of what was written or read; 0 for no record
	Value    []byte          // what was read
	Parts    []record.Stored // those that were read, in the order of their names
	Err      error           // for NotSent and Unknown

	TooManyParts bool // the server allows no batch as large as this write
}

// storeIO is the state of the driver's reads and writes.
type storeIO struct {
	inFlight *operation // at most one, so that each write builds on the outcome of the last

	retryAt clock.Instant // nothing starts before this
	backoff backoff.Backoff
	lastErr error

	partsLimit int   // halved whenever the server refuses a write as too large; 0 for no limit
	writeErr   error // of the last write; it outlasts the reads between the tries of a write that keeps failing

	writes    int
	contested bool   // others write to the key too, or a client wants to hear if they do
	refusedAt uint64 // if the last write was refused, one more than the revision that it expected; else 0
}

// operation is a read, or with a plan a write.
type operation struct {
	sent clock.Instant
	io   *IO

	id         string
	plan       *plan.Plan
	write      rules.Write
	cleanup    cleanup   // that the write does
	joined     []*Driver // of all the keys of a joint write, in the operation of the last
	highestAck uint64    // the node's, when the write was sent
}

func (s *storeIO) pause(now clock.Instant, least time.Duration) {
	s.retryAt = now.Add(s.backoff.Next(least, maxBackoff))
}

// refused pauses only for a second refusal at one revision, since the read in between then showed nothing new.
func (s *storeIO) refused(now clock.Instant, expected uint64) {
	if s.refusedAt == expected+1 {
		s.pause(now, backoffAfterRefusal)
	} else {
		s.backoff.Reset()
	}
	s.contested, s.refusedAt = true, expected+1
}

// whySilent is the message for a request that the store has not answered in time.
func (s *storeIO) whySilent() string {
	if err := cmp.Or(s.lastErr, s.writeErr); err != nil {
		return "the store cannot be used, so the outcome is unknown: " + err.Error()
	}
	return "the store did not answer in time, so the outcome is unknown"
}

func (d *Driver) mayStartIO() bool {
	d.out.Blocked = d.node.freeIO <= 0
	return !d.out.Blocked
}

func (d *Driver) start(io *IO) {
	d.out.IO = io
	d.node.freeIO--
}

func (d *Driver) read() {
	if d.mayStartIO() {
		d.start(&IO{PartNames: d.parts.takeMissing()})
		d.store.inFlight, d.snapshot.reported, d.hintsResume = &operation{sent: d.timer.Now, io: d.out.IO}, 0, 0
	}
}

// write reports whether another move is possible at once.
func (d *Driver) write(p *plan.Plan) (again bool) {
	if d.mustYield(p) || !d.mayStartIO() {
		return false
	}
	op := d.finish(p)
	if op == nil {
		return true
	}
	d.send(op)
	d.start(op.io)
	return false
}

// finish returns a plan's write, or nil if its draft must not be stored.
func (d *Driver) finish(p *plan.Plan) *operation {
	id, expected := d.node.id(d.node.nextSerial()), d.snapshot.record.Revision
	w, err := p.Draft.Finish(id)
	if err != nil { // as if the store had refused it, which it would have if a page was out of date
		d.store.refused(d.timer.Now, expected)
		d.store.writeErr, d.snapshot.outdated = fmt.Errorf("natslock will not write a record in which %w", err), true
		d.parts.markStale(w.Parts)
		return nil
	}
	io := &IO{Value: w.Value, Expect: expected, TTL: w.TTL, Parts: w.Parts, HasTickets: w.Record.Tickets.Marked()}
	return &operation{sent: d.timer.Now, io: io, id: id, plan: p, write: w, cleanup: d.cleanup, highestAck: d.node.highestAck}
}

// send notes that a write is in flight.
func (d *Driver) send(op *operation) {
	d.store.inFlight = op
	d.store.writes++
	d.cleanup.queueStored = d.cleanup.queueStored || op.plan.HasQueue
	op.plan.Sent()
	d.clients.noteUnlocks(op.plan)
}

// Done takes the result of the I/O that Step asked for.
func (d *Driver) Done(now clock.Instant, result Result) {
	if joined := d.store.inFlight.joined; len(joined) > 1 {
		doneJoined(joined, now, result)
	} else {
		d.done(now, result)
	}
}

func (d *Driver) done(now clock.Instant, result Result) {
	op := d.store.inFlight
	d.timer.Now, d.store.inFlight, d.store.lastErr = now, nil, result.Err
	d.node.Answered(op.sent, now)
	if op.plan != nil {
		d.store.writeErr = result.Err
		op.plan.Returned(result.Outcome != NotSent)
	}
	if result.TooManyParts {
		d.store.partsLimit = max(cmp.Or(d.store.partsLimit, len(op.io.Parts))/2, 1)
	}
	switch {
	case op.plan != nil && result.Outcome == OK:
		d.acknowledged(op, result.Revision)
	case op.plan != nil:
		d.unacknowledged(op, result.Outcome)
	case result.Outcome == OK:
		d.readDone(op, result)
	}
	if result.Outcome == NotSent || result.Outcome == Unknown {
		d.node.Trouble(now)
		d.store.pause(now, backoffAfterFailure)
	}
	d.snapshot.outdated = result.Outcome != OK
}

func (d *Driver) readDone(op *operation, result Result) {
	seen := plan.Sighting{At: op.sent, Changes: d.snapshot.record.Tickets.Changes.Count}
	for i, part := range result.Parts {
		d.parts.set(op.io.PartNames[i], part.Part(), seen)
		d.snapshot.noteRevision(part.Revision) // the record was most likely written with it
	}
	d.snapshot.decode(result.Value, result.Revision, op.sent)
	d.snapshotChanged()
}

func (d *Driver) unacknowledged(op *operation, outcome Outcome) {
	d.parts.markStale(op.io.Parts)
	switch outcome {
	case NotSent:
		return
	case Refused:
		d.store.refused(d.timer.Now, op.io.Expect)
		d.yields.refused(&d.out, d.node.ID, d.timer.Now.Sub(op.sent))
	default:
		d.cleanup.noteUnknownWrite(op.io.Expect)
		d.out.Notices = append(d.out.Notices, op.write.Notices...) // if it has landed, these tickets are gone, and no later write notifies them
	}
	d.out.report(d.doubts.add(doubt{op.id, op.io.Expect, op.sent, outcome == Unknown, op.plan.Verdicts, op.write.Transitions}))
}

func (d *Driver) acknowledged(op *operation, revision uint64) {
	w := &op.write
	d.node.Acked(revision, op.highestAck)
	d.store.backoff.Reset()
	d.store.refusedAt = 0
	if len(d.dueSets) == 0 || op.plan.Joined { // or a set still wants the others to yield
		d.yields.finish(&d.out, d.node.ID)
	}
	d.cleanup.written(&op.cleanup, op.plan.HasQueue)
	op.plan.Acknowledged(d.timer.Now)

	d.out.report(d.doubts.review(d.snapshot.record, op.sent, true)) // the snapshot is still the record that the write replaced
	d.out.report(landed(op.plan.Verdicts, w.Transitions, revision))
	d.out.Tickets.Add(w.Counts)
	d.out.Notices = append(d.out.Notices, w.Notices...)
	d.duty.notify(op.plan, &d.out)

	w.Record.SetRevision(revision)
	d.parts.written(w.Parts, w.Record, op.sent)
	d.snapshot.setWritten(w.Record, w.Value, op.sent)
	if !d.stopped {
		d.expiry = expiryOf(w.Record)
	}
	d.snapshotChanged()
	d.pace.note(op.plan, d.timer.Now)
	d.clients.answerFromWrite(op.plan)
}

// snapshotChanged shows a new record to each part that waits for one.
func (d *Driver) snapshotChanged() {
	r := d.snapshot.record
	if r.Revision > d.expiry.revision { // another sidecar has written the key, and watches its leases
		d.expiry = Expiry{}
	}
	if !d.stopped && (r.Tickets.Marked() || d.duty.wake != clock.Never) {
		d.duty.wake = 0
	}
	if d.snapshot.err == nil {
		d.out.report(d.doubts.review(r, d.timer.Now, false))
		d.clients.review(r)
	}
}
