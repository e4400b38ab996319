package driver

import (
	"slices"
	"strconv"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// asking is a lock or an await whose ticket is listed. It gets its verdict once the turns have been given out.
type asking struct {
	request *Request
	ticket  *record.Ticket
	changes uint64 // Changes.Count when the ticket was seen
	made    bool   // by this request, in this fold
	waiting bool   // it is an open await that is here only for its turn, and needs no verdict unless it collects
}

// foldTicketRequests serves the requests that are about tickets, in order. One that needs a part to be read
// first gets no verdict, and neither do the new ones behind it.
func (p *plan) foldTicketRequests() {
	for _, r := range p.dueAwaits {
		if found, known := p.find(r); known && !p.draft.PartsFull() {
			p.ask(r, found)
		}
	}
	blocked := false
	for _, r := range p.tickets {
		switch {
		case r.answered:
		case r.All:
			if blocked = blocked || len(p.asking) > 0; !blocked {
				p.cancelAll(r)
			}
		default:
			found, known := p.find(r)
			if r.Ticket && found.Ticket == nil && found.Holder == nil {
				known = p.draft.ReadyToAdd() && known
			}
			blocked = blocked || !known || p.draft.PartsFull() || !p.serveTicket(r, found)
		}
	}
}

// find looks up a request's owner. An await may be answered with no write, so it needs a page that was read after it came.
func (p *plan) find(r *Request) (rules.Found, bool) {
	found, known := p.draft.FindTicket(r.Owner)
	if name, paged := pageOf(found); paged && r.Op == protocol.OpAwait && p.parts.readBefore(name, r.lookFrom(p.now)) {
		p.outdated = append(p.outdated, name)
		return found, false
	}
	return found, known
}

func pageOf(found rules.Found) (record.PartName, bool) {
	if i := slices.IndexFunc(found.Parts, record.PartName.IsPage); i >= 0 && found.Ticket != nil {
		return found.Parts[i], true
	}
	return record.PartName{}, false
}

// serveTicket returns false if the request must wait for the next fold.
func (p *plan) serveTicket(r *Request, found rules.Found) bool {
	if r.Ticket || r.Op == protocol.OpAwait {
		p.ask(r, found)
		return true
	}
	// An earlier request of this fold is told of the ticket first.
	if slices.ContainsFunc(p.asking, func(a asking) bool { return a.request.Owner == r.Owner }) {
		return false
	}
	return p.endTicket(r, found)
}

// ask serves a lock with ticket, or an await. All but an await's "pending" rest on a write, as a read may be stale.
func (p *plan) ask(r *Request, found rules.Found) {
	if r.Ticket || found.Ticket == nil {
		p.draft.Confirm(found)
		p.write = true
	}
	switch field := differsFrom(found, r); {
	case field != "":
		p.reply(r, r.failure(protocol.CodeInvalidRequest, field,
			"this owner has a ticket with another "+field+"; repeat the same "+field+", or unlock first"))
	case found.Holder != nil:
		p.collected(r, found.Holder)
	case found.Ticket != nil:
		p.draft.Resume(found.Ticket)
		a := asking{request: r, ticket: found.Ticket, changes: p.record.Tickets.Changes.Count}
		if name, paged := pageOf(found); paged {
			a.changes = p.parts.changesAt(name, a.changes)
		}
		p.asking = append(p.asking, a)
	case r.Op == protocol.OpAwait, found.Outcome != "" && found.Number == r.ticket.number: // the lock's own earlier write made it
		p.reply(r, ticketEnded(r, found.Outcome, p.now))
	default:
		p.addTicket(r)
	}
}

func differsFrom(found rules.Found, r *Request) string {
	switch {
	case r.Ticket && found.Holder != nil:
		return rules.Differs(found.Holder.Requester, r.requester())
	case r.Ticket && found.Ticket != nil:
		return rules.Differs(found.Ticket.Requester, r.requester())
	}
	return ""
}

func ticketEnded(r *Request, outcome record.Outcome, now clock.Instant) protocol.Reply {
	reply := protocol.Reply{Result: protocol.ResultFailure, State: protocol.StateCancelled, Owner: r.Owner, Waited: r.waited(now)}
	switch outcome {
	case record.TimedOut:
		reply.State = protocol.StateTimeout
	case "":
		reply.State, reply.Reason = protocol.StateFinished, protocol.ReasonNotHeld
	}
	return reply
}

func (p *plan) addTicket(r *Request) {
	arrived := p.node.Clock.At(r.arrived)
	switch {
	case p.endedSinceArrival(r):
		p.reply(r, ticketEnded(r, record.Cancelled, p.now))
	case p.node.BucketFull:
		p.reply(r, r.failure(protocol.CodeOverloaded, "", bucketFull))
	case p.draft.TicketsFull():
		p.reply(r, r.failure(protocol.CodeOverloaded, "", "the key has "+strconv.Itoa(protocol.MaxTickets)+" tickets, which is the most it may have; try later"))
	default:
		// A ticket lasts through the fold that makes it, so that even the shortest takes a free key.
		t := &record.Ticket{
			Requester: r.requester(), Since: arrived.Middle(), Until: p.draft.Now.Late.Add(r.Wait.Duration()), Sidecar: p.node.Name,
			TTL: record.MillisOf(r.LeaseLength()), MaxDuration: record.Millis(r.MaxDuration), MinHold: record.Millis(r.MinHold),
			Claim: record.MillisOf(r.ClaimTime()),
		}
		p.draft.AddTicket(t, record.Target{Subject: r.NotifySubject, URL: r.NotifyURL})
		p.asking = append(p.asking, asking{request: r, ticket: t, made: true})
	}
}

// endedSinceArrival reports whether a lock request must make no ticket: a cancel has overtaken it, or the
// grant of its own earlier write has been removed.
func (p *plan) endedSinceArrival(r *Request) bool {
	arrived := p.node.Clock.At(r.arrived).Late
	cancels := func(e record.End) bool { return e.At > arrived && !p.node.owns(e.By) && r.names(e.Lease) }
	removes := func(e record.End) bool { return e.Lease == r.ticket.lease && e.How != record.Expired }
	return slices.ContainsFunc(p.record.Cancelled, cancels) || slices.ContainsFunc(p.record.Ended, removes)
}

// endTicket serves an unlock or a cancel by owner. It returns false if a part has to be read first.
func (p *plan) endTicket(r *Request, found rules.Found) bool {
	ended := found.EndedBy == r.id // by an earlier write of this request, whose answer was lost
	switch tried := r.removals.mayHaveLanded; {
	case found.Ticket == nil, tried != nil && tried.landedIn(p.record, r.id): // then the ticket is newer than the unlock
	case r.Op == protocol.OpUnlock:
		p.draft.RemoveTicket(found.Ticket, r.id)
		ended = true
	case !p.draft.CancelTicket(found.Ticket, r.id):
		return false
	default:
		ended = true
	}
	p.draft.Confirm(found)
	if ended && r.Op == protocol.OpUnlock && r.removals.mayHaveLanded == nil && len(p.draft.Match(rules.Selector{Owner: r.Owner})) == 0 {
		p.reply(r, protocol.Reply{Result: protocol.ResultSuccess, State: protocol.StateFinished, Owner: r.Owner})
	} else {
		p.foldChange(r)
	}
	p.write, p.verdicts[len(p.verdicts)-1].endedTicket = true, ended
	return true
}

func (p *plan) cancelAll(r *Request) {
	ended := p.draft.WaiterCount() > 0
	// If an earlier write of this request has landed, the tickets that are left came after it.
	if landed := slices.ContainsFunc(p.record.Cancelled, func(e record.End) bool { return e.By == r.id }); !landed {
		p.draft.CancelTickets()
	}
	p.foldChange(r)
	p.verdicts[len(p.verdicts)-1].endedTicket = ended
}

// foldTurns ends the turns that were missed. Whoever is asking collects first.
func (p *plan) foldTurns() {
	if p.collectTurns(); !p.draft.Tickets.Any() {
		return
	}
	if p.orphaned() { // its notices may not have gone out
		p.draft.RestartTurns(p.draft.Now)
	} else if p.node.lastOutage != 0 {
		p.draft.RestartTurns(p.node.Clock.At(p.node.lastOutage))
	}
	if !p.hasRoomToCollect() {
		return
	}
	if !p.draft.MissTurns(p.seenAt()) {
		p.read = true
	}
}

// seenAt returns the server's time when the store last showed the record, erring late.
func (p *plan) seenAt() clock.Time {
	if p.mayBeStale {
		return 0
	}
	return p.node.Clock.At(p.asOf).Late
}

// foldTicketQueue gives out the next turns, and the verdicts of those who are asking.
func (p *plan) foldTicketQueue() {
	for again := p.draft.Tickets.Any(); again; again = p.draft.Refill() {
		p.draft.StartTurns()
	}
	p.collectTurns()
	for _, a := range p.asking {
		p.answerAsking(a)
	}
	p.draft.TrimFront()
	p.draft.SweepFront()
	if p.inCharge() {
		p.draft.SweepPages()
	}
	p.write = p.write || p.draft.TicketsChanged
}

func (p *plan) hasRoomToCollect() bool { return !p.draft.Full() && !p.draft.PartsFull() }

// collectTurns grants the key to each ticket that has its turn and an open request. A sleeping owner is never granted.
func (p *plan) collectTurns() {
	var ready []asking
	for t := range p.draft.Turns() {
		if i := slices.IndexFunc(p.asking, func(a asking) bool { return a.ticket.Number == t.Number }); i >= 0 {
			ready = append(ready, p.asking[i])
		} else if open := p.awaits.byTicket[t.Number]; len(open) > 0 {
			ready = append(ready, asking{request: open[0], ticket: new(*t), waiting: true})
			p.asking = append(p.asking, ready[len(ready)-1])
		}
	}
	for _, a := range ready {
		if p.hasRoomToCollect() {
			lease := record.LeaseOf(ticketLease(p.key, a.ticket.Owner, p.draft.Now.Late))
			p.draft.Collect(a.ticket.Number, p.node.Name, lease)
		}
	}
}

func (p *plan) answerAsking(a asking) {
	r := a.request
	if h := p.draft.ByTicket(r.Owner); h != nil {
		p.collected(r, h)
		return
	}
	if i, inFront := record.FindTicket(p.draft.Tickets.Front, a.ticket.Number); inFront && p.draft.Tickets.Front[i].Turn != 0 && !p.hasRoomToCollect() {
		p.write = true // the next fold collects
		return
	}
	if a.waiting {
		return
	}
	p.verdicts = append(p.verdicts, verdict{kind: pending, request: r, asking: a, reply: protocol.Reply{
		Result: protocol.ResultPending, State: protocol.StateWaiting, Owner: r.Owner, Queued: protocol.MillisOf(p.draft.Queued(a.ticket)),
		Position: p.draft.Position(a.ticket, p.node.ID, p.contenders.before(a.ticket.Since, p.served)),
	}})
}

// collected answers with a ticket's grant. That grant is never given back, as a repeat collects it.
func (p *plan) collected(r *Request, h *record.Holder) {
	p.succeed(collected, r, h)
	v := &p.verdicts[len(p.verdicts)-1]
	told := func(other verdict) bool {
		return other.kind == collected && other.request != r && other.request.Owner == r.Owner
	}
	v.reply.Lease, v.reply.Queued = ticketLease(p.key, h.Owner, h.GrantedAt), protocol.Millis(h.Ticket.Queued)
	v.reply.Repeated = h.Token != 0 && h.Lease != r.ticket.lease || slices.ContainsFunc(p.verdicts, told)
}

// ticketLease names a ticket's grant. The record has only a digest of the name, yet a repeat must return it, so
// the name is derived. It need not be secret, as the owner alone can unlock. It differs for each grant.
func ticketLease(key, owner string, grantedAt clock.Time) string {
	return "ticket-" + string(record.LeaseOf(key+"\n"+owner+"\n"+strconv.FormatInt(int64(grantedAt), 10)))
}
