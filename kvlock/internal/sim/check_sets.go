package sim

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
)

// callsOn returns the calls as one key has them, so that the checks of a key hold for sets too. A set's call, and its
// job, become one on that key alone.
func (w *world) callsOn(key string) (calls []*call) {
	jobs := map[*job]*job{}
	for _, c := range w.calls {
		i := slices.IndexFunc(c.Keys, func(e protocol.KeyEntry) bool { return e.Key == key })
		switch {
		case c.Key == key:
			calls = append(calls, c)
		case c.Op == protocol.OpCancel && (c.All || c.OwnerPrefix != "") && w.sets > 0: // it may end the wait of a set that has this key too
			other := *c
			other.reply, other.withdrawn, other.ofSet = protocol.Reply{}, true, c
			calls = append(calls, &other)
		case i >= 0:
			if jobs[c.job] == nil {
				j := *c.job
				j.terms, j.calls = j.terms.ForKey(j.terms.Keys[i]), nil
				jobs[c.job] = &j
			}
			one := w.callOn(c, i)
			one.job = jobs[c.job]
			one.job.calls, calls = append(one.job.calls, one), append(calls, one)
		}
	}
	return calls
}

func (w *world) callOn(c *call, i int) *call {
	one := *c
	one.Request, one.ofSet, one.sawHolder = c.ForKey(c.Keys[i]), c, false
	if grants := c.reply.Grants; grants != nil {
		one.reply.Member, one.reply.Previous = grants[i].Member, grants[i].Previous
	}
	if c.reply.Key != "" && c.reply.Key != one.Key { // they hold another key, where the same token can be another grant's
		one.reply.Holders = nil
	}
	if c.lostKey != one.Key {
		one.lost = ""
	}
	forces := func(other *call) bool {
		return other.Op == protocol.OpForceUnlock && other.sent <= c.ended && slices.Contains(c.KeyNames(), other.Key)
	}
	// A set that has lost one key is told so on all, and its unlock frees the others.
	if c.reply.Reason == protocol.ReasonNotHeld && (w.cutShort || slices.ContainsFunc(w.calls, forces) || w.releasedAsItExpired(&one)) {
		one.reply, one.withdrawn = protocol.Reply{}, true
	}
	return &one
}

// releasedAsItExpired reports whether a set's unlock has freed one key after another had expired. The servers' clocks
// differ, so one sidecar can take a lease as over while another does not yet.
func (w *world) releasedAsItExpired(c *call) bool {
	return c.Op == protocol.OpUnlock && c.reply.Ended == protocol.EndedExpired && slices.ContainsFunc(w.recorded, func(here recorded) bool {
		return here.key == c.Key && here.How == record.Released && here.at >= c.sent && slices.ContainsFunc(w.recorded, func(other recorded) bool {
			return other.Token == here.Token && other.How == record.Expired && slices.Contains(c.ofSet.KeyNames(), other.key)
		})
	})
}

// checkSets checks that a set's answers are about all its keys, and that no traffic starves one.
func (w *world) checkSets() error {
	if w.starved != nil && len(w.faults) == 0 {
		return broken("set starved", "%v waited while each of its keys was taken %d times", w.starved.calls[0], maxPasses)
	}
	for _, c := range w.calls {
		if c.Keys == nil || !c.succeeded() {
			continue
		}
		var granted []string
		for _, g := range c.reply.Grants {
			granted = append(granted, g.Key)
		}
		if keys := c.KeyNames(); !slices.Equal(c.reply.Keys, keys) || c.extends() && !slices.Equal(granted, keys) {
			return broken("whole set", "%v has the keys %v, and grants on %v", c, c.reply.Keys, granted)
		}
		w.totals["sets: "+string(c.Op)]++
	}
	return nil
}

// noteWholeSets is called after each write. No client could see a moment in which the store has part of a set, so
// this one check reads the records. A grant is on all its keys, with one token and one end, until a force or time ends it.
func (w *world) noteWholeSets() {
	if w.sets == 0 || w.cutShort || w.partOfSet != nil {
		return
	}
	records := map[string]*record.Record{}
	for _, key := range w.keys {
		stored := w.bucket.at(w.now, key)
		records[key], _ = record.Decode(stored.value, stored.revision)
	}
	for _, key := range w.keys {
		for _, t := range records[key].Tickets.Front {
			if t.Kept {
				w.totals["sets: writes while a ticket keeps a key"]++
			}
		}
		if slices.ContainsFunc(records[key].Queues, func(q record.Queue) bool { return q.Alive != 0 }) {
			w.totals["sets: writes while a waiter keeps a key"]++
		}
		for _, h := range records[key].Holders {
			for _, otherKey := range protocol.KeyList(h.With).List() {
				other := records[otherKey].ByToken(h.Token)
				forced := slices.ContainsFunc(w.calls, func(c *call) bool { return c.Op == protocol.OpForceUnlock && c.Key == otherKey })
				live := h.Ended == "" && h.EndsAt > epoch.Add(w.now+w.skew)
				if live && (other == nil && !forced || other != nil && other.EndsAt != h.EndsAt) {
					w.partOfSet = broken("whole set", "at %s the token %d is on %s, but not with the same end on %s", showTime(w.now), h.Token, key, otherKey)
				}
			}
		}
	}
}
