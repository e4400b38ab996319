package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/natslock/natslock/docs/examples/temporal/ticketlock"
	"github.com/natslock/natslock/protocol"
)

// history is what the test saw of one key.
type history struct {
	Queue      []string             // the workflows, in the order of their tickets
	Terminated map[string]time.Time // when Temporal was asked to terminate each
	Exchanges  []exchange
	Work       []workLine
}

type verdict struct {
	violations          []string
	grants, missedTurns int
}

func (v *verdict) fail(format string, args ...any) {
	v.violations = append(v.violations, fmt.Sprintf(format, args...))
}

// grant began no later than seen, and lasted at least until keptTo.
type grant struct {
	owner        string
	token        uint64
	seen, keptTo time.Time
}

func (h history) check() (v verdict) {
	grants := h.grants(&v)
	v.grants = len(grants)
	for i := 1; i < len(grants); i++ {
		if last, next := grants[i-1], grants[i]; next.seen.Before(last.keptTo) {
			v.fail("overlap: %s was granted the key while %s, with a lower token, still had it", next.owner, last.owner)
		}
	}
	h.checkWork(&v, grants)
	h.checkEachIsGrantedOnce(&v, grants)
	h.checkRequested(&v, grants)
	h.checkOrder(&v, grants)
	return v
}

// grants returns those that a reply or a status has shown, by token.
func (h history) grants(v *verdict) []*grant {
	byToken := map[uint64]*grant{}
	see := func(e exchange, owner string, token uint64, remaining protocol.Millis) {
		end := e.Sent.Add(remaining.Duration())
		g := cmp.Or(byToken[token], &grant{owner: owner, token: token, seen: e.Answered, keptTo: end})
		byToken[token], g.seen, g.keptTo = g, earlier(g.seen, e.Answered), earlier(g.keptTo, end)
		if g.owner != owner {
			v.fail("token: both %s and %s have %d", g.owner, owner, token)
		}
	}
	for _, e := range h.Exchanges {
		if asksForKey(e) && e.Reply.Result == protocol.ResultSuccess {
			see(e, e.Request.Owner, e.Reply.Token, e.Reply.Remaining)
		}
		for _, holder := range e.Reply.Holders {
			if e.Request.Op == protocol.OpStatus {
				see(e, holder.Owner, holder.Token, holder.Remaining)
			}
		}
	}
	grants := slices.SortedFunc(maps.Values(byToken), func(a, b *grant) int { return cmp.Compare(a.token, b.token) })
	for _, g := range grants {
		for _, e := range h.Exchanges {
			if e.Request.Op == protocol.OpUnlock && e.Request.Owner == g.owner {
				g.keptTo = earlier(g.keptTo, e.Sent)
			}
		}
	}
	return grants
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func asksForKey(e exchange) bool {
	return e.Request.Op == protocol.OpLock || e.Request.Op == protocol.OpAwait
}

// checkWork needs no clock: if two pieces of work overlap, or tokens fall, some line has a lower token than the one before.
func (h history) checkWork(v *verdict, grants []*grant) {
	worked := map[string]bool{}
	for i, line := range h.Work {
		if i > 0 && line.Token < h.Work[i-1].Token {
			v.fail("work: %s worked after %s, whose token is higher", line.Owner, h.Work[i-1].Owner)
		}
		if !slices.ContainsFunc(grants, func(g *grant) bool { return g.token == line.Token && g.owner == line.Owner }) {
			v.fail("work: %s used the token %d, which it was not granted", line.Owner, line.Token)
		}
		worked[workflowOf(line.Owner)] = true
	}
	for _, id := range h.Queue {
		if !worked[id] && h.Terminated[id].IsZero() {
			v.fail("starved: %s never worked", id)
		}
	}
}

func (h history) checkEachIsGrantedOnce(v *verdict, grants []*grant) {
	granted := map[string]bool{}
	for _, g := range grants {
		if granted[workflowOf(g.owner)] {
			v.fail("twice: %s was granted the key again", g.owner)
		}
		granted[workflowOf(g.owner)] = true
	}
}

// checkRequested finds for each grant a request that can have made it. For a terminated workflow, that request
// must come from an activity that had already started.
func (h history) checkRequested(v *verdict, grants []*grant) {
	var free time.Time // the key was not free before this
	for _, g := range grants {
		limit := g.seen
		if at, terminated := h.Terminated[workflowOf(g.owner)]; terminated {
			limit = earlier(limit, at.Add(ticketlock.CallTimeout))
		}
		if !slices.ContainsFunc(h.Exchanges, func(e exchange) bool {
			inDoubt := !e.definite() && free.Before(e.Sent.Add(ticketlock.CallTimeout))
			return asksForKey(e) && e.Request.Owner == g.owner && e.Sent.Before(limit) && (inDoubt || e.Reply.Token == g.token)
		}) {
			v.fail("unasked: %s was granted the key with no request open", g.owner)
		}
		free = g.keptTo
	}
}

// checkOrder excuses a ticket that was passed over only if it has missed a turn since it last asked. The status must have
// shown that turn, and the key must have lain free for a whole claim time. Each such time excuses one ticket.
func (h history) checkOrder(v *verdict, grants []*grant) {
	var unusedClaims []time.Time       // for each claim time that the key lay free, the latest that it can have ended
	missedBy := map[string]time.Time{} // the one that excuses each ticket
	granted := map[string]bool{}
	for i := 1; i < len(grants); i++ {
		g, free := grants[i], grants[i-1].keptTo
		for range g.seen.Sub(free) / claim {
			unusedClaims = append(unusedClaims, g.seen)
		}
		granted[workflowOf(g.owner)] = true
		for _, id := range h.Queue[:max(slices.Index(h.Queue, workflowOf(g.owner)), 0)] {
			if at, terminated := h.Terminated[id]; granted[id] || terminated && at.Before(g.seen) {
				continue
			}
			asked := h.lastPending(id, free)
			excuses := func(end time.Time) bool { return end.Sub(asked) >= claim }
			if excuses(missedBy[id]) {
				continue
			}
			if k := slices.IndexFunc(unusedClaims, excuses); k >= 0 && h.showsTurn(id, asked, g.seen) {
				missedBy[id] = unusedClaims[k]
				unusedClaims = slices.Delete(unusedClaims, k, k+1)
				v.missedTurns++
			} else {
				v.fail("order: %s was granted the key before %s, which has missed no turn since it last asked", g.owner, id)
			}
		}
	}
}

// lastPending returns when a workflow sent the last request that was answered pending before a time.
// Such a request makes an absent ticket count again.
func (h history) lastPending(id string, before time.Time) (sent time.Time) {
	for _, e := range h.Exchanges {
		if e.Reply.Result == protocol.ResultPending && workflowOf(e.Request.Owner) == id && e.Answered.Before(before) {
			sent = e.Sent
		}
	}
	return sent
}

// showsTurn reports whether a status between two times showed a workflow with its turn, or as absent. An outage can hide
// a turn, but the ticket then stays absent. So there is doubt only if the workflow also asked before the next status.
func (h history) showsTurn(id string, from, to time.Time) bool {
	hasHadTurn := func(w protocol.Waiter) bool { return workflowOf(w.Owner) == id && (w.Turn || w.Absent) }
	last := from
	for _, status := range h.Exchanges {
		if status.Request.Op != protocol.OpStatus || !status.definite() || status.Answered.Before(from) || last.After(to) {
			continue
		}
		askedMeanwhile := func(e exchange) bool {
			return workflowOf(e.Request.Owner) == id && e.Sent.Before(status.Answered) && (!e.definite() || e.Answered.After(last.Add(claim)))
		}
		if slices.ContainsFunc(status.Reply.Waiters, hasHadTurn) ||
			status.Answered.Sub(last) >= claim && slices.ContainsFunc(h.Exchanges, askedMeanwhile) {
			return true
		}
		last = status.Sent
	}
	return false
}
