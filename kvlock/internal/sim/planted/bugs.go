package main

// bug replaces some code inside one function. That code must be in exactly one place in the packages that are
// searched, in any file and with any layout, so moving it breaks nothing. Keep it short, and renaming breaks little.
type bug struct{ name, right, wrong string }

// corePackages are searched for the bugs that the simulation must catch. They are under kvlock/internal.
var corePackages = []string{"record", "tickets", "rules", "plan", "driver", "retention", "sim"}

// unguarded goes with each of those bugs. The driver would refuse to write what many of them lead to, and the
// simulation's own checks would then go untested.
var unguarded = bug{"", "weights := 0", "if true { return r.check() }; weights := 0"}

// coreBugs are caught by any seeds.
var coreBugs = []bug{
	{"writes have no revision check", "io.Expect != b.at(now, key).revision ||", ""},
	{"a lease expires early, by the clock margin", "TakenUntil(h).Add(clock.Margin)", "TakenUntil(h)"},
	{"the record's TTL ignores its holders", "last = max(last, TakenUntil(&d.next.Holders[i]))", "_ = i"},
	{"a renewal shortens a lease", "h.EndsAt = max(h.EndsAt,", "h.EndsAt = max(0,"},
	{"the grants of one write share a token", "= d.NextIndex(),", "= 0,"},
	{"a repeat has the fence of the first attempt", "f.raiseFence(f.succeed(Repeated, r, h))", "f.succeed(Repeated, r, h)"},
	{"the fences of one write are the same", "d.fences++", ""},
	{"a repeat moves the hard end", "ask.TTL, ask.MaxDuration, ask.Note = 0, 0,", "ask.TTL, ask.Note = 0,"},
	{"a renewal does not say that it was cut short", "if f.Draft.CutShort(h)", "if false"},

	{"a census rules out nothing", "return !live", "return false && live"},
	{"a census rules out a live value", "slices.Reverse(c.Live)", ""},
	{"a short value's TTL is its lifetime", "Lifetime: lifetime, TTL: ShortTTL", "Lifetime: lifetime, TTL: lifetime"},
	{"a brief value after a long one is kept as a short one", "&& overShort", ""},

	{"a reader is let in beside a writer", "min(limit, o.limit)", "min(limit, max(o.limit, 2))"},
	{"a semaphore has one slot too many", "limit = r.Slots", "limit = r.Slots + 1"},
	{"an unlock cuts the minimum hold short", "h.Ended, h.Binding, h.Ticket =", "if how == record.Released { h.HoldUntil = 0 }; h.Ended, h.Binding, h.Ticket ="},
	{"an unused grant keeps its minimum hold", ".UnlockUnused(h, cause)", ".Unlock(h, cause)"},

	{"an unknown write is taken as refused", "switch outcome { case NotSent:", "switch min(outcome, Refused) { case NotSent:"},
	{"a grant that nobody was told of is kept", "h.CreatedBy == stamp", "h.CreatedBy == stamp && false"},
	{"a grant is given back after another sidecar repeated it", `h.CreatedBy = ""; f.Draft.Repeat`, "f.Draft.Repeat"},
	{"a close unlocks what is bound to another connection", "h.Binding == binding", `h.Binding != ""`},
	{"a removal is tried again on the next holder", "e.done = v", ""},
	{"a refusal is taken as proof that a removal did not land", "d.store.refused(d.timer.Now, op.io.Expect)", "d.store.refused(d.timer.Now, op.io.Expect); op.plan.Verdicts = nil"},
	{"not_held trusts a read that may be stale", "f.Write = true; if done :=", "defer func() { f.Write = f.Write || f.Verdicts[len(f.Verdicts)-1].Kind != Replied }(); if done :="},
	{"a lock is refused from memory", "case !c.freshFor(v):", "case false:"},
	{"an unlock does not reach a waiter on another sidecar", "f.Draft.Cancel(r.lease, r.Client.Reach, r.id, r.Client.Actor())", ""},
	{"a cancel ends the grant of a retried step", ".Cancel(r.Cancels(), r.Client.Reach, r.id, r.Client.Actor())",
		".Cancel(r.Cancels(), r.Client.Reach, r.id, r.Client.Actor()); if h := f.Draft.ByLease(r.lease); h != nil { f.Draft.Unlock(h, rules.Cause{ID: r.id}) }"},
	{"a delayed write that expects no record can land", "if in.StrayCreate", "if false"},
	{"lost waits for the write in flight", "c.tellHolders(c.attachments.expire(&d.timer))", "if d.store.inFlight == nil { c.tellHolders(c.attachments.expire(&d.timer)) }"},

	{"a caller unlocks another's grant", "&& s.Reach.Has(h.Caller)", ""},
	{"a caller cancels another's wait", "reach.Has(r.terms.Caller) &&", ""},

	{"a waiter passes those that came long before", "window := passWindow", "window := 10 * passWindow"},
	{"nobody wakes when a lease runs out", "d.timer.WakeBy(d.when(next))", "_ = next"},
	{"a sidecar that paused its hints never listens again", "io: d.out.IO}, 0, 0", "io: d.out.IO}, 0, d.hintsResume"},
	{"a dead sidecar's waiters stay", "Add(TakeTurnWithin)", "Add(10 * TakeTurnWithin)"},
	{"dead sidecars are found out one by one", "d.challenge(q)", ""},
	{"waiters lose their places in a failover", "!f.timer.Reached(f.Sidecar.HealthyAt)", "false"},
	{"the nearest sidecar never yields", "len(d.yields.askers) == 0", "true"},
	{"a lease too short for its link is granted for ever", "== maxLateGrants", "== -1"},

	{"the next holder is not told that the work failed", "ID: r.id, Failed: r.Failed", "ID: r.id"},
	{"an expiry that nobody waits for is not recorded", "d.expiry = expiryOf(w.Record)", ""},
	{"a write that landed with no answer is not recorded", "landed(w.verdicts, w.transitions,", "landed(w.verdicts, nil,"},
	{"a write is recorded as soon as the key has changed", "if fate == record.Landed {", "if fate == record.Landed || r.Revision > w.expected { revision = max(revision, w.expected+1);"},
}

// ticketBugs need the seeds with sleeping workflows.
var ticketBugs = []bug{
	{"a ticket is granted twice", "d.tickets.Granted(t)", "if i, ok := record.FindTicket(d.next.Tickets.Front, t.Number); ok { d.next.Tickets.Front[i].Turn = 0 }"},
	{"a lock does not look for its ticket in the pages", "d.frontShowsAll() && indexOf(d.all.Front, owner)", "d.record.LastingUntil == 0 && indexOf(d.all.Front, owner)"},
	{"a page loses a ticket", "InsertTicket(slices.Clone(tickets)", "InsertTicket(slices.Clone(tickets[:min(len(tickets), 2)])"},
	{"a cancel of all leaves the tickets", "ts.CancelledUpTo, ts.CancelledAt = ts.Latest, d.now.Early", "return true"},
	{"a lock after a cancel is taken for the cancelled ticket", "found.Number == r.earlier.ticket", "found.Outcome == record.Cancelled"},
	{"all grants of an owner's tickets have one lease", "int64(grantedAt)", "0"},
	{"an ordinary request passes the tickets", "return p.Rank <= other.Rank", "return p.Rank <= other.Rank && other.Ticket != nil"},
	{"a ticket passes the ordinary waiters", "case other.Ticket != nil: return p.Rank < other.Rank", "case other.Ticket != nil: return false"},
	{"a ticket passes an older one that does not fit", "!d.Admits(PlaceOfTicket(t)) { return }",
		"!d.Admits(Place{Terms: &t.Terms, Rank: FirstRank}) { continue }; if len(d.next.Queues) > 0 && !d.Admits(PlaceOfTicket(t)) { return }"},
	{"a ticket that has missed its turn never gets another", "if t.Absent { next := *t", "if false { next := *t"},
	{"a caller reaches another's ticket", "return named && !r.reaches(found.Caller)", "return named && false"},
	{"an open await misses a cancel", "c.lookAgain(await)", "_ = await"},
}

// schedulingBugs need the seeds that draw priorities, supersede, pools, weights and graces.
var schedulingBugs = []bug{
	{"a priority counts only on its own sidecar", "RankOf(w.Priority, w.Since)", "RankOf(0, w.Since)"},
	{"a superseded waiter is granted", "newest.Lease == r.lease && (slices.Contains(f.named, c) || c.named && f.queueIsStored())", "slices.Contains(f.named, c) || c.named"},
	{"a member has two holders", "counts(h) { taken", "counts(h) && h.Sidecar == d.next.Holders[0].Sidecar { taken"},
	{"a holder's weight counts as one", "o.count + max(r.Weight, 1)", "o.count + 1"},
	{"somebody comes in during the grace after an expiry", "h.GraceUntil = h.EndsAt.Add(h.Grace.Duration())", ""},
	{"a renewal does not move the hard end", "h.HardEnd = max(h.HardEnd,", "h.HardEnd = min(h.HardEnd,"},
	{"a waiter takes the key from the holder that it asks", "d.ahead(p), everyHolder)", "d.ahead(p), func(h *record.Holder) bool { return !p.Preempt || !mayAsk(p.Terms, &h.Terms) })"},
	{"a holder of higher priority is asked to finish", "&& holder.Priority <= waiter.Priority", ""},
	{"a waiter without preempt asks a holder to finish", "if first.Terms == nil || !first.Preempt {", "if first.Terms != nil && !first.Preempt { first.Terms = &record.Terms{Owner: first.Owner, Preemption: record.Preemption{ArrivedBy: first.Since}} }; if first.Terms == nil {"},
	{"a holder is not told that it is asked to finish", "events = a.preempt(key, events)", "_, _ = a, key"},
	{"a cancel by an owner's prefix ends the waits of other owners", "return l == LeasesUnder(", "return true || l == LeasesUnder("},
	{"an observer is not told of a change", "key.status().Version != obs.version", "false"},
}

// setBugs need the seeds with sets.
var setBugs = []bug{
	{"a set's keys are written one by one", "k.Write, k.Joined = true, true", "k.Write = true"},
	{"a set has another token on each key", "d.next.Offset = *d.joinedAfter + len(parts)", "d.next.Offset = 0"},
	{"a set's token has another index on each key", "k.Draft.SkipTo(index)", "_ = k"},
	{"a set is granted although a key is in its way", "case len(inTheWay) == 0:", "case len(inTheWay) < len(keys):"},
	{"a set's waiter never keeps a key", "return c.falseStarts >= maxFalseStarts", "return false"},
	{"a set's ticket never keeps a key", ":= falseStarts >= maxFalseStarts,", ":= false,"},
	{"a set queues with a new rank, so that two can deadlock", "m.place.Priority, m.place.Since,", "m.place.Priority, m.place.Since + clock.Time(now.Sub(r.Arrived).Microseconds()),"},
	{"a set's ticket waits on no key", "next.Aside = i != queuesAt && !keeps", "next.Aside = !keeps"},
	{"a set that has lost a key is renewed", "case r.Op != protocol.OpUnlock: return lost(keys, failure, tokens)", "case r.Op != protocol.OpUnlock: tellAll(verdicts, success)"},
	{"a set passes the waiters of its own sidecar", "place.Own = append(place.Own, &c.Terms)", "_ = c"},
}

// scenarioBugs are too rare for the seeds. A scenario must catch each.
var scenarioBugs = []bug{
	{"a ticket that has just moved to a page is made again", "&& d.all.Backlog.Count == 0 &&", "&&"},
	{"a sidecar whose set keeps a key is taken for dead", "len(f.withRoom) == 0 || !f.withRoom[0].keeps()", "true"},
	{"a set's grant is never given back", "len(s.giveBack) > 0", "r == nil"},
	{"part of a set can be unlocked", "if same || other == nil || f.foundItsKeys == r", "if same || other == nil || true"},
	{"nobody takes over the tickets of a dead sidecar", "|| f.orphaned()", ""},
	{"a retried unlock ends the owner's next ticket", "tried != nil && tried.ticket != 0", "false"},
	{"a removal of unknown fate is tried on the next holder", "selector.Tokens = tried.Tokens", ""},
	{"a write that the record has forgotten is taken as not landed", "return Forgotten, 0", ""},
	{"a repeated lock trusts a stale read of its ticket", "r.Ticket || found.Ticket == nil", "found.Ticket == nil"},
	{"an older request outlives a newer one whose grant got no answer", "return c.reach.Has(older.Caller)", "return false"},
	{"a sidecar that saw nothing of an election drops a queue", "elected != 0 && led < healthyAfter", "false"},
	{"a write has more fences than its revision provides", "&& renewals > plan.MaxRenewals", "&& false"},
	{"a bound grant is not renewed once its hard end has moved", "|| a.bound && !a.renewable", ""},
	{"a caller supersedes another's request", "n.Reach.Has(caller)", "true"},
	{"a caller repeats another's lock", "case !r.reaches(h.Caller):", "case false:"},
	{"an older request asks a newer holder to finish", "&& holder.ArrivedAfter <= waiter.ArrivedBy", ""},
	{"a holder without preempt is asked to finish", "return holder.Preempt &&", "return"},
	{"more holders are asked to finish than are needed", "asked[h] = false", "asked[h], result.tokens = false, append(result.tokens, h.Token)"},
	{"a caller asks another caller's holder to finish", "!waiter.OnlyOwn", "true"},
	{"a repeat asks its own grant to finish", "c.Lease = r.lease", ""},
	{"a waiter in a crowd asks nobody to finish", "|| !d.leadsWithPreempt(&q)", "|| true"},
	{"a new ticket leaves a recent outcome", "f.Draft.Record().RecentOutcomeUntil > f.Draft.Now.Early", "false"},
	{"a new ticket leaves an outcome that is newer than the index", "now.Sub(o.AsOf) > OutcomesTrustedFor", "false"},
	{"an outage uses up a ticket's claim time", "f.Sidecar.LastOutage != 0", "false"},
}

// outerBug is one that neither the first seeds nor a scenario meets. The named test must catch it.
type outerBug struct {
	bug
	in, pkg, test string
}

var outerBugs = []outerBug{
	{bug{"an unlock of all frees the owner's keys before it ends its waits", "before := r.counts", "_ = r.unlockGrants(ctx); before := r.counts"},
		"kvlock/internal/unlockall", "kvlock", "TestUnlockAllEndsWaitsAndTicketsAndThenGrants"},
	{bug{"an unlock of all misses the tickets in pages", "Backlog.Count > 0", "Backlog.Count < 0"},
		"kvlock/internal/unlockall", "kvlock", "TestUnlockAllGoesOnThroughPagesOfTicketsAndManyKeys"},
	{bug{"a sweep clears without a census", "err = c.storeCensus(ctx)", ""}, "kvlock/internal/store", "kvlock/internal/store", "TestALongValueThatWasReplacedStaysGoneAfterACrash"},
	{bug{"a write builds on a value that is back", "slices.ContainsFunc(expected, known.rulesOut)", "known == nil"}, "kvlock/internal/store", "kvlock/internal/store", "TestALongValueThatWasReplacedStaysGoneAfterACrash"},
	{bug{"a census is stored although the server crashed during the count", "err := c.confirm(ctx)", "err := ctx.Err()"}, "kvlock/internal/store", "kvlock/internal/store", "TestACountThatACrashHasOvertakenIsNotStored"},
	{bug{"two sidecars yield to each other on the keys of a set", "since := d.wantsSince()", "since := d.yields.since"}, "kvlock/internal/driver", "kvlock/internal/sim", "TestRareSeeds"},
	{bug{"the entries of waiting tickets are dropped with the outcomes", `|| entry.Outcome == ""`, ""}, "kvlock/internal/outcomes", "kvlock", "TestOnlyTheNewestOutcomesAreKept"},
	{bug{"a client that gives up unlocks the lease of a retry", `if opts.Lease == "" {`, "if true {"}, "sidecar/client", "sidecar/client", "TestGivingUpLeavesTheGrantOfARetry"},
	{bug{"a preempted client stops renewing", "h.stopWork(&PreemptedError", "h.end(&PreemptedError"}, "sidecar/client", "sidecar/client", "TestAPreemptedLockIsRenewedUntilItsWorkHasStopped"},
	{bug{"a client that closes frees a bound lock under its work", "if len(bound) == 0 {", "if true {"}, "sidecar/client", "sidecar/client", "TestWorkThatCloseHasStoppedCanUnlock"},
	{bug{"two buckets answer one subject", "a.State != withdrawn && cmp.Or(", "false && cmp.Or("}, "sidecar/internal/conflict", "sidecar", "TestTwoBucketsNeverAnswerOneSubject"},
}
