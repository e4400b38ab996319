package driver

import (
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/feed"
	"github.com/natslock/natslock/kvlock/internal/plan"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// attachment is a grant that the sidecar looks after for one connection. It renews the grant if the client
// asked for bind, and reports its loss or its preemption if the client asked for events.
type attachment struct {
	session *Session
	token   uint64
	set     *set // nil for a single key; each key of a set has an attachment

	bound bool
	send  func(protocol.Reply) // where its events go; nil if none is wanted, or the lost event has been sent
	id    protocol.ID          // of the request that asked for them

	preemptedBy string // the waiter that the client was last told of, while that one asks

	validUntil clock.Instant // only grows; it is early by the drift that is still possible, so each read moves it closer to the end
	ttl        time.Duration
	renewable  bool
	unlocks    []string // the ids of the connection's own unlocks that were written; an end by one of them is no loss
	lost       bool     // the client has been told so; the attachment stays only so that a close still unlocks the grant
}

// attachments has at most one entry for each connection and token. Its methods return the events to send.
type attachments []*attachment

func (a *attachment) renews() bool { return a.bound && a.renewable && !a.lost }

// renewAt is when a third of the lease has gone by. Unless the lease is short, it is moved up to a tick of the sidecar's
// clock, so that the renewals of many keys share a sync.
func (a *attachment) renewAt() clock.Instant {
	at := a.validUntil.Add(-a.ttl * 2 / 3)
	if a.ttl < minTickedLease {
		return at
	}
	return at - at%clock.Instant(renewalTick)
}

func (a *attachment) lose(reason protocol.Reason, events []Message) []Message {
	if a.send != nil {
		events = append(events, Message{Send: a.send, Reply: protocol.Reply{ID: a.id, Event: protocol.EventLost, Token: a.token, Reason: reason}, ofSet: a.set != nil})
	}
	a.lost, a.send = true, nil
	if a.set != nil {
		a.set.lose(a.token)
	}
	return events
}

func (as attachments) find(s *Session, token uint64) *attachment {
	if i := slices.IndexFunc(as, func(a *attachment) bool { return a.session == s && a.token == token }); i >= 0 {
		return as[i]
	}
	return nil
}

// anyWatched reports whether a client wants events, or a bound grant has reached a hard end that another sidecar may yet move.
func (as attachments) anyWatched() bool {
	return slices.ContainsFunc(as, func(a *attachment) bool { return a.send != nil || a.bound && !a.renewable })
}

// attach starts to look after the grant that a request has just been answered with.
func (as *attachments) attach(owner *Driver, r *Request, token uint64, validUntil clock.Instant) *attachment {
	a := as.find(r.session, token)
	if a == nil {
		a = &attachment{session: r.session, token: token}
		*as = append(*as, a)
		r.session.attached[a] = owner
	}
	a.bound, a.validUntil, a.lost, a.set = a.bound || r.Bind, validUntil, false, r.set
	if r.Events {
		a.send, a.id, a.preemptedBy = r.send, r.ID, ""
	}
	return a
}

func (as *attachments) remove(a *attachment) {
	*as = slices.DeleteFunc(*as, func(other *attachment) bool { return other == a })
	delete(a.session.attached, a)
}

func (as *attachments) removeAll() {
	for len(*as) > 0 {
		as.remove((*as)[0])
	}
}

// due returns the bound grants that it is time to renew.
func (as attachments) due(t *clock.Timer) (renewals []plan.Renewal) {
	for _, a := range as {
		if a.set == nil && a.renews() && t.Reached(a.renewAt()) {
			renewals = append(renewals, plan.Renewal{Token: a.token, Connection: a.session.ID})
		}
	}
	return renewals
}

// renewSets starts the renewals of the bound sets that are due.
func (as attachments) renewSets(t *clock.Timer) {
	for _, a := range as {
		if a.set != nil && a.renews() && t.Reached(a.renewAt()) {
			t.WakeBy(a.set.renew(a.token, t.Now))
		}
	}
}

// noteUnlock is called when a write is sent in which a request ends a grant.
func (as attachments) noteUnlock(r *Request, token uint64) {
	if a := as.find(r.session, token); a != nil && r.Op == protocol.OpUnlock && !slices.Contains(a.unlocks, r.StoredID()) {
		a.unlocks = append(a.unlocks, r.StoredID())
	}
}

// update brings the attachments up to date with a new record.
func (as *attachments) update(r *record.Record, now clock.Instant, server *clock.Estimate) (events []Message) {
	for _, a := range slices.Clone(*as) {
		events = as.updateOne(a, r, now, server, events)
	}
	return events
}

func (as *attachments) updateOne(a *attachment, r *record.Record, now clock.Instant, server *clock.Estimate, events []Message) []Message {
	switch h := r.ByToken(a.token); {
	case h == nil:
		as.remove(a)
		if reason, lost := a.lossBy(feed.Ending(r, a.token), now); lost {
			return a.lose(reason, events)
		}
	case a.bound && h.Binding != a.session.ID:
		as.remove(a)
		return a.lose(protocol.ReasonRebound, events)
	default:
		a.validUntil = max(a.validUntil, now.Add(clock.Within(h.EndsAt.Sub(server.At(now).Late))))
		a.ttl, a.renewable = h.TTL.Duration(), rules.Renewable(h)
	}
	return events
}

// preempt tells the client once of each waiter that asks its grant to finish.
func (a *attachment) preempt(key *view, events []Message) []Message {
	if a.send == nil {
		return events
	}
	by := key.preemptedBy(a.token)
	if by != "" && by != a.preemptedBy {
		event := protocol.Reply{ID: a.id, Event: protocol.EventPreempted, Token: a.token, Owner: key.asked.Owner, PreemptedBy: by}
		events = append(events, Message{Send: a.send, Reply: event})
	}
	a.preemptedBy = by
	return events
}

// lossBy says what an ending means to the client, and whether it is a loss at all.
func (a *attachment) lossBy(end rules.Transition, now clock.Instant) (reason protocol.Reason, lost bool) {
	switch {
	case end.How == record.Expired || end.How == "" && a.validUntil <= now:
		return protocol.ReasonExpired, true
	case end.How == record.Forced:
		return protocol.ReasonForced, true
	case end.How == "": // the store was out of reach until the record had forgotten how
		return protocol.ReasonUnreachable, len(a.unlocks) == 0
	}
	return protocol.ReasonReleased, !slices.Contains(a.unlocks, end.By)
}

// expire warns the clients whose leases are about to run out. It does not wait for a renewal that is in flight.
func (as *attachments) expire(t *clock.Timer) (events []Message) {
	for i := len(*as) - 1; i >= 0; i-- {
		a := (*as)[i]
		if !t.Reached(a.validUntil.Add(-min(max(a.ttl/10, minLostLead), maxLostLead))) {
			continue
		}
		if a.renews() {
			events = a.lose(protocol.ReasonUnreachable, events)
		} else {
			events = a.lose(protocol.ReasonExpired, events)
		}
		if t.Reached(a.validUntil) && (a.set == nil || t.Reached(a.set.latestEnd(a.token))) {
			as.remove(a)
		}
	}
	return events
}
