package driver

import (
	"math"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// base is the stored record as the driver last saw it. The next write expects its revision.
type base struct {
	record   *rules.Record
	revision uint64 // 0 for no record
	err      error  // why the record cannot be read
	deleted  bool   // it is a tombstone, so somebody has removed the record by hand

	asOf     clock.Instant // the store had this record, or an older one, at some time after this
	highest  uint64        // the highest revision ever seen
	guessed  bool          // nothing has been seen yet
	outdated bool          // it must be read before anything else
	rumour   uint64        // a revision that may exist; only a read begun afterwards settles it

	hint struct { // the newest that has come, not yet decoded
		revision uint64
		value    []byte
	}
}

func unknownBase() base {
	record, _ := rules.Decode(nil, 0)
	return base{record: record, guessed: true}
}

// expect saves a read where the first request is a lock, whose key is most likely new.
func (b *base) expect(op protocol.Op) {
	b.outdated = b.outdated || b.guessed && op != protocol.OpLock
}

// Hint takes a record that the store says it has written. Hints may be dropped, late or out of order.
func (d *Driver) Hint(revision uint64, value []byte) {
	if revision > d.base.hint.revision {
		d.base.hint.revision, d.base.hint.value = revision, value
	}
}

// Recheck has the key read again, as hints may have been missed.
func (d *Driver) Recheck() { d.Rumour(math.MaxUint64) }

// Rumour has the key read again, unless the driver comes to know a revision as high in another way.
func (d *Driver) Rumour(revision uint64) { d.base.rumour = max(d.base.rumour, revision) }

// adoptHint waits for a write's own outcome, since most hints are of that very write.
func (d *Driver) adoptHint() {
	hint := d.base.hint
	if d.link.pending != nil || hint.value == nil {
		return
	}
	d.base.hint.value = nil
	if hint.revision > d.base.highest {
		asOf := d.base.asOf
		if d.base.revision == 0 {
			asOf = 0 // "no record" has no revision to show that the hint is newer
		}
		d.decodeBase(hint.value, hint.revision, asOf)
	}
}

func (d *Driver) decodeBase(value []byte, revision uint64, asOf clock.Instant) {
	record, err := rules.Decode(value, revision)
	if err != nil {
		record = unknownBase().record
	}
	d.base.deleted = revision != 0 && len(value) == 0
	d.setBase(record, revision, asOf, err)
}

func (d *Driver) setBase(record *rules.Record, revision uint64, asOf clock.Instant, err error) {
	b := &d.base
	b.record, b.revision, b.asOf, b.err = record, revision, asOf, err
	b.highest, b.guessed, b.outdated = max(b.highest, revision), false, false
	if err == nil && !d.suspect() {
		d.checkHolds()
	}
}

// suspect reports whether a read has gone back behind what is known. Only a write can tell a stale read from a lost record.
func (d *Driver) suspect() bool {
	return d.base.revision < d.base.highest && (d.base.revision != 0 || len(d.holds) > 0 || d.chores.listed)
}

// freshSince reports whether the base shows the store as it was at or after an instant.
func (d *Driver) freshSince(at clock.Instant) bool { return d.base.asOf >= at && !d.suspect() }

// view returns the key as it stands, with this sidecar's waiters as they are now.
func (d *Driver) view() *rules.Draft {
	view := d.base.record.At(d.node.Clock.At(d.now))
	view.SetQueue(d.ownQueue(rules.MaxListed, &plan{}))
	return view
}
