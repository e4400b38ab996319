package feed

import (
	"maps"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// Cursor follows one key, and reports each transition once, in order.
type Cursor struct {
	revision uint64                    // the transitions up to here have been reported, or are not wanted
	live     map[uint64]*record.Holder // the grants whose end is yet to be reported, by token; nil before the first record
}

// After returns a cursor that reports what the writes after a revision do.
func After(revision uint64) *Cursor { return &Cursor{revision: revision} }

// Revision returns the revision up to which the cursor has reported.
func (c *Cursor) Revision() uint64 { return c.revision }

// Advance takes the key's current record, and returns the transitions since the last one.
func (c *Cursor) Advance(r *record.Record, now clock.Interval) (transitions []rules.Transition) {
	if c.live == nil {
		transitions = c.start(r, now)
	} else if r.Log.Since > c.revision {
		transitions = append(transitions, rules.Transition{Event: record.Gap})
	}
	// What the log lacks came before all that it has.
	transitions = slices.Concat(transitions, c.unloggedEndings(r, now), c.unloggedGrants(r, now), c.replayLog(r))
	for token := range c.live {
		if c.live[token] = r.ByToken(token); c.live[token] == nil {
			delete(c.live, token)
		}
	}
	c.revision = max(c.revision, r.Revision)
	return transitions
}

// start works out from a first record which grants were live at the cursor's revision. It leaves out those
// that expired: a write records an expiry long after it happened, which may be before the cursor's time.
func (c *Cursor) start(r *record.Record, now clock.Interval) (unlogged []rules.Transition) {
	c.live = map[uint64]*record.Holder{}
	wasLive := func(token, endedIn uint64, how record.Ending) bool {
		return record.RevisionOf(token) <= c.revision && endedIn > c.revision && how != record.Expired
	}
	for i := range r.Holders {
		if h := &r.Holders[i]; h.Ended == "" && record.RevisionOf(h.Token) <= c.revision && !rules.RanOut(h, now) {
			c.live[h.Token] = h
		}
	}
	for _, e := range r.Log.Entries {
		for _, g := range e.Grants {
			if e.Event == record.Ended && wasLive(g.Token, e.Revision, e.How) {
				c.live[g.Token] = &record.Holder{}
			}
		}
	}
	for i, e := range r.Ended {
		if first, _ := r.Ended.Of(e.Token); first == e && c.live[e.Token] == nil && wasLive(e.Token, e.Revision, e.How) {
			t := Ending(r, e.Token)
			if i == len(r.Ended)-1 && e.How == r.Last.Ended {
				t.Owner = r.Last.Owner
			}
			unlogged = append(unlogged, t)
		}
	}
	return unlogged
}

func (c *Cursor) unloggedEndings(r *record.Record, now clock.Interval) (transitions []rules.Transition) {
	for _, token := range c.tokens() {
		if _, isLogged := logged(r, record.Ended, token); isLogged || r.ByToken(token) != nil {
			continue
		}
		t, h := Ending(r, token), c.live[token]
		t.Owner = h.Owner
		if t.How == "" && rules.RanOut(h, now) {
			t.How = record.Expired
		} else if t.How == "" && r.Ended.CompleteSince(c.revision) && r.Last.Ended != "" {
			t.How = record.Released // only a grant that was given back leaves no entry
		}
		transitions = append(transitions, t)
		delete(c.live, token)
	}
	return transitions
}

// unloggedGrants also reports a grant again that was renewed just after the cursor had seen it run out.
func (c *Cursor) unloggedGrants(r *record.Record, now clock.Interval) (transitions []rules.Transition) {
	for i := range r.Holders {
		h := &r.Holders[i]
		if h.Ended != "" || c.live[h.Token] != nil {
			continue
		}
		isNew := record.RevisionOf(h.Token) > c.revision
		if _, isLogged := logged(r, record.Granted, h.Token); isNew && !isLogged || !isNew && !rules.RanOut(h, now) {
			transitions = append(transitions, rules.Transition{Event: record.Granted, Token: h.Token, Owner: h.Owner})
			c.live[h.Token] = h
		}
	}
	return transitions
}

func (c *Cursor) replayLog(r *record.Record) (transitions []rules.Transition) {
	for i := range r.Log.Entries {
		e := &r.Log.Entries[i]
		if e.Revision <= c.revision {
			continue
		}
		for _, g := range e.Grants {
			switch {
			case e.Event == record.Granted && e.Revision == r.Revision && r.ByToken(g.Token) == nil:
				continue // somebody has edited the record by hand, and copied its log
			case e.Event == record.Granted:
				c.live[g.Token] = &record.Holder{}
			case e.Event == record.Ended && c.live[g.Token] == nil:
				continue // its expiry has been reported, or its grant was lost in a gap
			case e.Event == record.Ended:
				delete(c.live, g.Token)
			}
			transitions = append(transitions, transitionOf(e, g))
		}
	}
	return transitions
}

// Expire reports the leases that have run out. No write marks that moment, so the caller keeps a timer.
func (c *Cursor) Expire(now clock.Interval) (transitions []rules.Transition) {
	for _, token := range c.tokens() {
		if h := c.live[token]; rules.RanOut(h, now) {
			transitions = append(transitions, rules.Transition{Event: record.Ended, Token: token, Owner: h.Owner, How: record.Expired})
			delete(c.live, token)
		}
	}
	return transitions
}

// NextExpiry returns when the first lease runs out, or false if the key has no holder.
func (c *Cursor) NextExpiry() (at clock.Time, held bool) {
	for _, h := range c.live {
		if !held || h.EndsAt < at {
			at, held = h.EndsAt, true
		}
	}
	return at, held
}

func (c *Cursor) tokens() []uint64 { return slices.Sorted(maps.Keys(c.live)) }
