package plan

// How a set waits. It holds nothing meanwhile, and queues on one key that is in its way. When its turn comes there it
// tries all its keys. If another is in the way, that is a false start, and it moves to that key's queue with the rank
// that it had. After maxFalseStarts it queues on all its keys, and so keeps each as its turn comes.
//
// Sets cannot deadlock, as a set has one rank on all its keys, and a place waits only for holders and for lower ranks.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// Move is a change to where a set queues.
type Move struct {
	Set        *Set
	to         *Request // on the key that is in its way
	place      record.Waiter
	falseStart bool
}

// lock serves a lock without a ticket.
func (j *jointFold) lock(keys []onKey) {
	r := keys[0].r
	if j.granted[r.lease] || refusesTooLarge(keys) || j.repeat(keys) { // the lease's other requests are repeats in the next fold
		return
	}
	place := waiterOf(keys)
	admitted := func(admits func(*rules.Draft, rules.Place) bool) func(onKey) bool {
		return func(k onKey) bool { return admits(k.Draft, k.placeOfSet(place)) }
	}
	inTheWay := slices.DeleteFunc(slices.Clone(keys), admitted((*rules.Draft).Admits))
	switch {
	case len(inTheWay) == 0:
		for _, k := range keys {
			k.Verdicts = slices.DeleteFunc(k.Verdicts, func(v Verdict) bool { return v.Request == k.r }) // it may have been kept out before a grant was given back
			k.grant(k.r)
		}
		j.granted[r.lease] = true
		j.join(keys)
	case r.Queues():
		j.queue(keys, inTheWay, place)
	case slices.Contains(keys[0].OfSets, r): // an attempt is due; if only clock margins are in the way, it is served when they are over
		if held := slices.DeleteFunc(inTheWay, admitted((*rules.Draft).AdmitsSoon)); len(held) > 0 {
			held[0].Verdicts = append(held[0].Verdicts, Verdict{Kind: KeptOut, Request: held[0].r})
		}
	}
}

// refusesTooLarge answers a set whose keys would crowd the records, each of which names all the others.
func refusesTooLarge(keys []onKey) bool {
	k := keys[0]
	most := k.Sidecar.MaxRecordBytes / 8
	if most == 0 || len(k.r.terms.With) <= most {
		return false
	}
	k.reply(k.r, k.r.Failure(protocol.CodeTooLarge, "keys",
		fmt.Sprintf("the keys of a set may take %d bytes in all, an eighth of the NATS server's max_payload; use fewer or shorter keys, or raise that", most)))
	return true
}

// repeat serves a set whose lease is among the holders of some key, and reports whether it is.
func (j *jointFold) repeat(keys []onKey) bool {
	r, holders := keys[0].r, make([]*record.Holder, len(keys))
	live, unannounced, ranOut := 0, 0, false
	for i, k := range keys {
		holders[i] = k.Draft.ByLease(r.lease)
		if holders[i] != nil {
			live, ranOut = live+1, ranOut || k.Draft.Remaining(holders[i]) <= 0
		}
		if own := k.stamped(k.r.contender.grant.stamp); own != nil {
			holders[i] = own
			unannounced++
		}
	}
	if live+unannounced == 0 {
		return false
	}
	j.granted[r.lease] = true
	j.join(keys)
	for i, k := range keys {
		switch h := holders[i]; {
		case unannounced == len(keys) && live == len(keys):
			k.foldUnannounced(k.r, h)
		case unannounced > 0: // the store has cut its write short, or the grant has ended on some key; the next fold starts afresh
			k.giveBackOne(k.r.contender.grant.stamp)
		case live < len(keys) && ranOut: // it is about to expire on the keys that it still has, and is then asked for afresh
		case h == nil:
			k.reply(k.r, notHeld(k.Draft.HowEnded(rules.Selector{Lease: r.lease})))
		default:
			k.repeat(k.r, h)
		}
	}
	return true
}

// waiterOf returns a set's priority and arrival. A repeat has those of the request that has queued its lease.
func waiterOf(keys []onKey) record.Waiter {
	for _, k := range keys {
		if k.r.contender.place != nil {
			return k.r.contender.Waiter
		}
	}
	k := keys[0]
	if all := k.Contenders.all; k.r.Set.since == 0 { // no two sets of one sidecar have the same, so that all keys order them alike
		all.latestSet = max(k.Sidecar.Clock.At(k.r.Arrived).Middle(), all.latestSet+1, k.r.Set.behind+1)
		k.r.Set.since = all.latestSet
	}
	return record.Waiter{Terms: k.r.terms, Since: k.r.Set.since}
}

// placeOfSet returns the place that a set has on a key, or would have if it queued there.
func (k onKey) placeOfSet(w record.Waiter) rules.Place {
	place := rules.Behind(&k.r.terms, k.Sidecar.ID)
	if k.r.Queues() {
		place.Rank, place.Since = w.Rank(), w.Since
	}
	for c := range k.Contenders.waiting(k.served) {
		if c == k.r.contender || c.Rank() > place.Rank || len(place.Own) == protocol.MaxHolders {
			break
		}
		place.Own = append(place.Own, &c.Terms)
	}
	return place
}

// queue has a set wait for one of the keys that are in its way.
func (j *jointFold) queue(keys, inTheWay []onKey, place record.Waiter) {
	queued := func(k onKey) bool { return k.r.contender.place != nil }
	move := Move{Set: keys[0].r.Set, to: inTheWay[0].r, place: place}
	switch i := slices.IndexFunc(inTheWay, queued); {
	case i >= 0 && move.to.Started:
		return
	case i >= 0: // a repeat joins its lease's place
		move.to = inTheWay[i].r
	case slices.ContainsFunc(keys, queued):
		// It gives up its turn only for what is so now. A key on which it has not queued may have become free unheard.
		heard := slices.IndexFunc(inTheWay, func(k onKey) bool { return k.Heard && !k.MayBeStale })
		if heard < 0 {
			inTheWay[0].Read, inTheWay[0].Listen = true, true
			j.leaveUnfinished(keys)
			return
		}
		move.to, move.falseStart = inTheWay[heard].r, true
	}
	j.Moves = append(j.Moves, move)
}

// Make moves the set.
func (m Move) Make(now clock.Instant) {
	falseStarts := 0
	for _, r := range m.Set.Requests {
		falseStarts = max(falseStarts, r.contender.falseStarts)
	}
	if m.falseStart {
		falseStarts++
	}
	for _, r := range m.Set.Requests {
		c := r.contender
		c.falseStarts = falseStarts
		c.in.noteSetWaits(c, true)
		switch queues := r == m.to || c.keeps(); {
		case queues && c.place == nil:
			c.Priority, c.Since, c.arrived = m.place.Priority, m.place.Since, cmp.Or(c.arrived, r.Arrived)
			c.in.enter(c, r, now)
		case !queues && c.place != nil:
			c.in.leave(c)
		}
	}
}

// keeps reports whether the contender is of a set that queues on all its keys.
func (c *contender) keeps() bool { return c.falseStarts >= maxFalseStarts }

// SameLease returns the lock requests on this key that share a place with r, and whether they have one.
func (r *Request) SameLease() (requests []*Request, queued bool) {
	return r.contender.requests, r.contender.place != nil
}

// noteReady finds the sets that have room on every key where they queue. A key that is not among the folds counts as its last plan left it.
func noteReady(folds []*fold) {
	var byKey map[string]*fold
	var seen map[*Set]bool
	lacksRoom := func(r *Request) bool {
		withRoom := r.contender.in.withRoom
		if f := byKey[r.Key]; f != nil {
			withRoom = f.withRoom
		}
		return r.contender.place != nil && !slices.Contains(withRoom, r.contender)
	}
	for _, f := range folds {
		for _, c := range f.withRoom {
			if byKey == nil {
				byKey, seen = map[string]*fold{}, map[*Set]bool{}
				for _, f := range folds {
					byKey[f.Key] = f
				}
			}
			i := slices.IndexFunc(c.requests, func(r *Request) bool { return r.Queues() && r.Started })
			if i < 0 || seen[c.requests[i].Set] {
				continue
			}
			r := c.requests[i]
			seen[r.Set] = true
			if !slices.ContainsFunc(r.Set.Requests, lacksRoom) {
				f.Ready = append(f.Ready, r)
			}
		}
	}
}

// showAlive has a sidecar whose first waiter keeps the key write that it is alive, or the others would drop its queue.
func (f *fold) showAlive() {
	if len(f.withRoom) == 0 || !f.withRoom[0].keeps() {
		return
	}
	if due, keeps := f.Draft.ShowAlive(f.Sidecar.ID); keeps && f.reached(due) {
		f.Write = true
	}
}
