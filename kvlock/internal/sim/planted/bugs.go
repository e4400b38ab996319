package main

// bug replaces some text in one file.
type bug struct{ name, file, right, wrong string }

// coreBugs are in files under kvlock/internal. The simulation must catch each.
var coreBugs = []bug{
	{"writes have no revision check", "sim/bucket.go",
		"case io.Expect != stored.revision:", "case false:"},
	{"a lease expires early, by the clock margin", "rules/draft.go",
		"return takenUntil(h).Add(clock.Margin)", "return takenUntil(h)"},
	{"the record's TTL ignores its holders", "rules/draft.go",
		"last = max(last, takenUntil(&d.Holders[i]))", "_ = i"},
	{"a renewal shortens a lease", "rules/grant.go",
		"max(h.EndsAt, d.Now.Late.Add(h.TTL.Duration()))", "d.Now.Late.Add(h.TTL.Duration())"},
	{"the grants of one write share a token", "rules/grant.go",
		"h.Index, h.Previous.Failed = d.grants,", "h.Index, h.Previous.Failed = 0,"},

	{"a reader is let in beside a writer", "rules/admit.go",
		"limit = min(limit, o.limit)", "limit = min(limit, max(o.limit, 2))"},
	{"a semaphore has one slot too many", "rules/admit.go",
		"limit = r.Slots", "limit = r.Slots + 1"},
	{"an unlock cuts the minimum hold short", "rules/end.go",
		"Unlock(h *record.Holder, by Cause) {", "Unlock(h *record.Holder, by Cause) {\nh.HoldUntil = 0"},
	{"an unused grant keeps its minimum hold", "driver/fold_changes.go",
		"p.draft.UnlockUnused(h, cause)", "p.draft.Unlock(h, cause)"},

	{"an unknown write is taken as refused", "driver/io.go",
		"d.node.Answered(op.sent, now)", "if op.plan != nil && result.Outcome == Unknown {\nresult.Outcome = Refused\n}"},
	{"a grant that nobody was told of is kept", "driver/giveback.go",
		"p.draft.Revoke(&p.draft.Holders[i])", "_ = i"},
	{"a grant is given back after another sidecar repeated it", "driver/giveback.go",
		"h.CreatedBy = \"\"\n\tp.draft.Repeat", "p.draft.Repeat"},
	{"a close unlocks what is bound to another connection", "rules/end.go",
		"h.Binding == binding", "h.Binding != \"\""},
	{"a removal is tried again on the next holder", "driver/fold_changes.go",
		"selector.Tokens = tried.tokens", "selector.Tokens = nil"},
	{"a refusal is taken as proof that a removal did not land", "driver/admit.go",
		"r.removals.review(d.snapshot.record, r.id)", ""},
	{"not_held trusts a read that may be stale", "driver/fold_changes.go",
		"p.write = true", "defer func() { p.write = p.write || p.verdicts[len(p.verdicts)-1].kind != replied }()"},
	{"a lock is refused from memory", "driver/answer.go",
		"if !d.freshSince(since) {", "if since < 0 {"},
	{"an unlock does not reach a waiter on another sidecar", "driver/fold_changes.go",
		"p.draft.Cancel(r.lease, r.id)", ""},
	{"a cancel ends the grant of a retried step", "driver/fold_changes.go",
		"p.draft.Cancel(r.cancels(), r.id)", "p.draft.Cancel(r.cancels(), r.id)\nif h := p.draft.ByLease(r.lease); h != nil {\np.draft.Unlock(h, rules.Cause{ID: r.id})\n}"},
	{"a delayed write that expects no record can land", "driver/fold.go",
		"p.draft.OutlastDelayedWrite()", ""},
	{"lost waits for the write in flight", "driver/step.go",
		"d.tellLosses(d.attachments.expire(&d.timer))", "if d.store.inFlight == nil {\nd.tellLosses(d.attachments.expire(&d.timer))\n}"},

	{"a waiter passes those that came long before", "rules/queue.go",
		"passWindow = 40 *", "passWindow = 400 *"},
	{"nobody wakes when a lease runs out", "driver/step.go",
		"d.timer.wakeBy(d.node.Clock.When(d.timer.now, next))", "_ = next"},
	{"a sidecar that paused its hints never listens again", "driver/io.go",
		"missing}, 0, 0", "missing}, 0, d.hintsResume"},
	{"a dead sidecar's waiters stay", "rules/waiter_turn.go",
		"takeTurnWithin        = 2 *", "takeTurnWithin        = 20 *"},
	{"dead sidecars are found out one by one", "rules/waiter_turn.go",
		"d.challenge(q)", ""},
	{"waiters lose their places in a failover", "driver/fold_locks.go",
		"case cautious && !p.timer.reached(p.node.healthyAt()):", ""},
	{"the nearest sidecar never yields", "driver/io.go",
		"if d.yields.mustWait(&d.timer, p.draft.Now) {", "if false {"},
	{"a lease too short for its link is granted for ever", "driver/bounds.go",
		"maxLateGrants = 3", "maxLateGrants = -1"},

	{"the next holder is not told that the work failed", "driver/fold_changes.go",
		"rules.Cause{ID: r.id, Failed: r.Failed}", "rules.Cause{ID: r.id}"},
	{"an expiry that nobody waits for is not recorded", "driver/io.go",
		"d.watchExpiry(op.record)", ""},
	{"a write that landed with no answer is not recorded", "driver/io.go",
		"d.doubts.add(op, result.Outcome)", ""},
	{"a write is recorded as soon as the key has changed", "driver/doubts.go",
		"bytes.Equal(w.value, s.value)", "!bytes.Equal(w.value, nil)"},
}

// ticketBugs are like coreBugs, but only the seeds with sleeping workflows can catch them.
var ticketBugs = []bug{
	{"a ticket is granted twice", "rules/ticket.go",
		"d.unlist(&t)", "d.Tickets.Front[i].Turn = 0"},
	{"a page loses a ticket", "rules/page.go",
		"record.InsertTicket(slices.Clone(tickets), *t)", "record.InsertTicket(slices.Clone(tickets[:min(len(tickets), 2)]), *t)"},
	{"a cancel of all leaves the tickets", "rules/ticket.go",
		"ts.CancelledUpTo, ts.CancelledAt = ts.Latest, d.Now.Early", "return true"},
	{"a lock after a cancel is taken for the cancelled ticket", "driver/fold_tickets.go",
		"p.endedAfterOwnWrite(r, found):", "found.Outcome == record.Cancelled:"},
	{"all grants of an owner's tickets have one lease", "driver/fold_turns.go",
		"strconv.FormatInt(int64(grantedAt), 10)", "strconv.Itoa(0)"},
	{"an ordinary request passes the tickets", "rules/queue.go",
		"return d.withTickets(o, place.Rank)", "return o"},
	{"a ticket passes the ordinary waiters", "rules/ticket_turn.go",
		"d.withWaiters(turns, t.Rank())", "turns"},
	{"a ticket passes an older one that does not fit", "rules/ticket_turn.go",
		"if !d.waits(t) {", "if !d.waits(t) || !d.fitsBeside(t.Requester, turns, everyHolder) {"},
	{"a ticket that has missed its turn never gets another", "rules/ticket.go",
		"if !t.Absent {", "if true {"},
	{"an open await misses a cancel", "driver/io.go",
		"d.lookAgain(r)", "_ = r"},
}

// schedulingBugs need the seeds that draw priorities, supersede, pools, weights and graces.
var schedulingBugs = []bug{
	{"a priority counts only on its own sidecar", "record/scheduling.go",
		"func (w *Waiter) Rank() Rank { return RankOf(w.Priority, w.Since) }", "func (w *Waiter) Rank() Rank { return RankOf(0, w.Since) }"},
	{"a superseded waiter is granted", "driver/fold_supersede.go",
		"case newest.Lease == r.lease && (c == p.named || c.named && p.queueIsStored()):", "case c == p.named || c.named:"},
	{"a member has two holders", "rules/pool.go",
		"counts(h) {", "counts(h) && h.Sidecar == d.Holders[0].Sidecar {"},
	{"a holder's weight counts as one", "rules/admit.go",
		"o.count + max(r.Weight, 1)", "o.count + 1"},
	{"somebody comes in during the grace after an expiry", "rules/end.go",
		"h.GraceUntil = h.EndsAt.Add(h.Grace.Duration())", ""},
	{"an observer is not told of a change", "driver/observers.go",
		"if status().Version != obs.version {", "if false {"},
}

// outerBug is outside the code that the simulation runs, or too rare for its seeds. The named test must catch it.
type outerBug struct {
	bug
	pkg, test string
}

var outerBugs = []outerBug{
	{bug{"nobody takes over the tickets of a dead sidecar", "kvlock/internal/driver/duty.go",
		"return p.record.Tickets.Writer == p.node.ID || p.orphaned()", "return p.record.Tickets.Writer == p.node.ID"}, simPackage, "TestScenarios"},
	{bug{"a retried unlock ends the owner's next ticket", "kvlock/internal/driver/fold_ticket_ends.go",
		"case r.ticket.unsure && !same:", "case false:"}, simPackage, "TestScenarios"},
	{bug{"a repeated lock trusts a stale read of its ticket", "kvlock/internal/driver/fold_tickets.go",
		"if r.Ticket || found.Ticket == nil {", "if found.Ticket == nil {"}, simPackage, "TestScenarios"},
	{bug{"an older request outlives a newer one whose grant got no answer", "kvlock/internal/driver/fold_supersede.go",
		"return all[i+1:]", "_ = i"}, simPackage, "TestScenarios"},
	{bug{"an outage uses up a ticket's claim time", "kvlock/internal/driver/fold_turns.go",
		"p.draft.RestartTurns(p.node.Clock.At(p.node.lastOutage))", ""}, simPackage, "TestScenarios"},
	{bug{"a client that gives up unlocks the lease of a retry", "sidecar/client/giveup.go",
		`if opts.Lease == "" {`, "if true {"}, "sidecar/client", "TestGivingUpLeavesTheGrantOfARetry"},
	{bug{"two buckets answer one subject", "sidecar/internal/conflict/announcement.go",
		"return a.State != withdrawn && cmp.Or(", "return false && cmp.Or("}, "sidecar", "TestTwoBucketsNeverAnswerOneSubject"},
}
