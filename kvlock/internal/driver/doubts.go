package driver

// The sidecar that writes a transition reports it, for the history and the metrics. That is simple if the store
// acknowledges the write. But a write can land with no answer, or even after a refusal. So the driver keeps the
// transitions of such a write, and reports each one that a later record proves. It never reports one on a guess: where
// the record has forgotten too much, it reports a gap. No lock depends on this file.

import (
	"bytes"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/feed"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// maxDoubts bounds the writes that are kept. More need a store that serves reads but answers no write for a minute.
const maxDoubts = 32

// doubt is a write with transitions that the store has not acknowledged.
type doubt struct {
	transitions []rules.Transition
	value       []byte
	expected    uint64
	sent        clock.Instant
	unknown     bool // it got no answer; otherwise it was refused, which nearly always means that it has not landed
}

// doubts are in the order of their writes. Of those that expected one revision, at most one has landed.
type doubts struct {
	writes  []doubt
	dropped bool // some write that got no answer is not in the list
}

// isOwn reports whether no other sidecar can have written a transition. Any can write an expiry, even byte for byte.
func isOwn(t rules.Transition) bool {
	return t.Event == record.Granted || t.Event == record.Ended && t.How != record.Expired
}

func (ds *doubts) add(op *operation, outcome Outcome) {
	switch transitions := op.plan.draft.Transitions; {
	case len(transitions) == 0, outcome == Refused && !slices.ContainsFunc(transitions, isOwn):
	case len(ds.writes) == maxDoubts:
		ds.dropped = ds.dropped || outcome == Unknown
	default:
		ds.writes = append(ds.writes, doubt{transitions, op.io.Value, op.io.Expect, op.sent, outcome == Unknown})
	}
}

// reportWritten takes an acknowledged write, after which no earlier one can land. The snapshot is still the record that it replaced.
func (d *Driver) reportWritten(op *operation, revision uint64) {
	d.doubts.writes = slices.DeleteFunc(d.doubts.writes, func(w doubt) bool { return w.ruledOut(d.snapshot.record, op.sent) })
	d.abandonDoubts()
	for i := range op.plan.draft.Transitions {
		op.plan.draft.Transitions[i].SetRevision(revision)
	}
	if d.out.Transitions == nil { // the usual case needs no copy
		d.out.Transitions = op.plan.draft.Transitions
	} else {
		d.out.Transitions = append(d.out.Transitions, op.plan.draft.Transitions...)
	}
}

// abandonDoubts is for when no further record will be looked at.
func (d *Driver) abandonDoubts() {
	if i := slices.IndexFunc(d.doubts.writes, func(w doubt) bool { return w.unknown }); i >= 0 || d.doubts.dropped {
		gap := rules.Transition{Event: record.Gap, Revision: d.snapshot.highest, At: d.node.Clock.At(d.timer.now).Early}
		if i >= 0 {
			gap.Revision, gap.At = d.doubts.writes[i].expected+1, d.doubts.writes[i].transitions[0].At
		}
		d.out.Transitions = append(d.out.Transitions, gap)
	}
	d.doubts = doubts{}
}

// reviewDoubts looks for the writes in a new snapshot.
func (d *Driver) reviewDoubts() {
	r := d.snapshot.record
	for _, prove := range []func(*doubt, *snapshot) []rules.Transition{(*doubt).provenExactly, (*doubt).provenByEndings} {
		for i := 0; i < len(d.doubts.writes); i++ {
			w := d.doubts.writes[i]
			if r.Revision <= w.expected || d.snapshot.err != nil {
				continue
			}
			if proven := prove(&w, &d.snapshot); len(proven) > 0 {
				for _, other := range d.doubts.writes[i+1:] { // a second try repeats the first, and may add to it
					if other.expected == w.expected {
						proven = likelier(proven, prove(&other, &d.snapshot))
					}
				}
				d.out.Transitions = append(d.out.Transitions, proven...)
				d.doubts.writes, i = slices.DeleteFunc(d.doubts.writes, func(other doubt) bool { return other.expected == w.expected }), -1
			}
		}
	}
	// A stale read can show a record that has expired since, so one that expected none waits for an acknowledged write.
	d.doubts.writes = slices.DeleteFunc(d.doubts.writes, func(w doubt) bool {
		return r.Revision > w.expected && (!w.unknown || w.expected != 0 && w.ruledOut(r, d.timer.now))
	})
}

// likelier picks what is proven of one of two writes: the one with more, or else the one with no gap.
func likelier(a, b []rules.Transition) []rules.Transition {
	score := func(proven []rules.Transition) int {
		if len(proven) > 0 && proven[len(proven)-1].Event == record.Gap {
			return 2*len(proven) - 3
		}
		return 2 * len(proven)
	}
	if score(b) > score(a) {
		return b
	}
	return a
}

// provenExactly returns all of a write's transitions if the record has something that only that write can have put there.
func (w *doubt) provenExactly(s *snapshot) []rules.Transition {
	if bytes.Equal(w.value, s.value) {
		return w.landedAs(s.record.Revision)
	}
	for i := range w.transitions {
		t := &w.transitions[i]
		made := func(h record.Holder) bool { return h.Lease == t.Lease && h.GrantedAt == t.GrantedAt }
		if n := slices.IndexFunc(s.record.Holders, made); n >= 0 && t.Event == record.Granted {
			return w.landedAs(record.RevisionOf(s.record.Holders[n].Token))
		}
	}
	return nil
}

func (w *doubt) landedAs(revision uint64) []rules.Transition {
	for i := range w.transitions {
		w.transitions[i].SetRevision(revision)
	}
	return w.transitions
}

// provenByEndings returns those of a write's transitions that the record's endings show, and a gap for any others.
// An expiry, or a grant of the same lease, could be another sidecar's, which has then reported it. So those alone count
// only for a write that got no answer.
func (w *doubt) provenByEndings(s *snapshot) (proven []rules.Transition) {
	r, ours := s.record, false
	for _, t := range w.transitions {
		if revision, shown := w.shownIn(r, &t); shown {
			t.SetRevision(revision)
			proven, ours = append(proven, t), ours || t.Event == record.Ended && isOwn(t)
		}
	}
	if len(proven) == 0 || !ours && !w.unknown {
		return nil
	}
	if len(proven) < len(w.transitions) {
		proven = append(proven, rules.Transition{Event: record.Gap, Revision: proven[0].Revision, At: proven[0].At})
	}
	return proven
}

// shownIn reports whether a record's endings show a transition, and the revision of its write.
func (w *doubt) shownIn(r *record.Record, t *rules.Transition) (revision uint64, shown bool) {
	switch t.Event {
	case record.Ended:
		end := feed.Ending(r, t.Token)
		givenBack := t.Revoked && end.How == "" && r.Ended.CompleteSince(w.expected) // that leaves no ending
		// A disconnect has no request's id, so only its time tells it from one that another sidecar wrote.
		same := end.How == t.How && end.By == t.By && (t.How != record.Disconnected || feed.When(r, end) == t.At)
		return w.expected + 1, r.ByToken(t.Token) == nil && (same || givenBack)
	case record.Granted:
		// The lease was granted, and has ended since. That was by this write, unless some other change came first.
		i := slices.IndexFunc(r.Ended, func(e record.End) bool { return e.Lease == t.Lease && record.RevisionOf(e.Token) > w.expected })
		if i < 0 || r.Ended[i].Token%record.MaxGrantsPerWrite != t.Token {
			return 0, false
		}
		revision = record.RevisionOf(r.Ended[i].Token)
		between := func(n uint64) bool { return w.expected < n && n < revision }
		return revision, r.Ended.CompleteSince(w.expected) &&
			!slices.ContainsFunc(r.Ended, func(e record.End) bool { return between(e.Revision) || between(record.RevisionOf(e.Token)) })
	}
	return 0, false
}

// ruledOut reports whether a record, as it was at some instant, would still show the write if that had landed.
func (w *doubt) ruledOut(r *record.Record, at clock.Instant) bool {
	if r.Revision == w.expected && w.expected != 0 {
		return true
	}
	sameRecord := at.Sub(w.sent) < rules.Linger || len(r.Ended) > 0 && r.Ended[0].Revision <= w.expected
	leavesNoTrace := r.Revision != 0 && !slices.ContainsFunc(w.transitions, func(t rules.Transition) bool { return t.Event != record.GaveUp })
	return sameRecord && r.Ended.CompleteSince(w.expected) && !leavesNoTrace
}
