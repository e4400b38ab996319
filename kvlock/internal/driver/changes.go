package driver

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// removal is the grants that an unlock or forced unlock ends in one draft, and its answer if that draft lands.
type removal struct {
	tokens []uint64
	lease  rules.Lease // of the grant that an unlock ends
	reply  protocol.Reply
	over   uint64 // the revision that its write expected
}

// foldChange folds an unlock, renew or force_unlock. Each needs a write, since only that shows that the base was not stale.
func (d *Driver) foldChange(p *plan, r *Request) {
	p.write = true
	selector := rules.Selector{Lease: r.lease, Owner: r.Owner, Token: r.Token}
	d.reviewRefused(r)
	if r.removal != nil {
		selector.Tokens = r.removal.tokens
	}
	switch r.Op {
	case protocol.OpRenew:
		p.renew(r, selector)
	case protocol.OpUnlock:
		d.cancelEarlier(r.lease, r)
		p.unlock(r, selector)
	case protocol.OpCancel:
		waits := r.lease
		if waits == "" {
			waits = rules.WaitsOf(r.Owner)
		}
		d.cancelEarlier(waits, r)
		p.draft.Cancel(waits, r.stamp())
		p.refuse(r, protocol.Reply{Result: protocol.ResultSuccess, State: protocol.StateFinished, Holders: p.draft.Show(p.draft.Match(selector))})
	default:
		p.force(r, selector)
	}
}

// reviewRefused takes a refused removal for an unknown one if the record shows that it landed, or no longer shows that it did not.
func (d *Driver) reviewRefused(r *Request) {
	record := d.base.record
	for _, tried := range r.refused {
		last := tried.tokens[len(tried.tokens)-1]
		_, recorded := record.EndOf(last)
		// A grant with a minimum hold can end twice, so each of its endings counts.
		landed := slices.ContainsFunc(record.Ended, func(e rules.Ended) bool { return e.Token == last && e.By == r.stamp() })
		gone := !slices.ContainsFunc(record.Holders, func(h rules.Holder) bool { return slices.Contains(tried.tokens, h.Token) })
		if landed || r.removal == nil && !recorded && gone && !record.RecallsSince(tried.over) {
			r.removal = tried
		}
	}
}

func (p *plan) renew(r *Request, selector rules.Selector) {
	matched := p.draft.Match(selector)
	if len(matched) != 1 {
		p.refuse(r, p.notHeld(selector, matched))
		return
	}
	p.draft.Renew(matched[0], r.terms())
	p.succeed(renewed, r, matched[0])
}

func (p *plan) unlock(r *Request, selector rules.Selector) {
	matched := p.draft.Match(selector)
	if len(matched) != 1 {
		if r.lease != "" {
			p.draft.Cancel(r.lease, r.stamp())
		}
		p.removedNothing(r, selector, matched)
		return
	}
	h := matched[0]
	reply := protocol.Reply{Result: protocol.ResultSuccess, State: protocol.StateFinished, Owner: h.Owner, Token: h.Token}
	p.remove(r, &removal{tokens: []uint64{h.Token}, lease: h.Lease, reply: reply})
	if r.Unused {
		h.HoldUntil = 0
	}
	p.draft.Unlock(h, r.stamp())
}

func (p *plan) force(r *Request, selector rules.Selector) {
	matched := p.draft.MatchForce(selector)
	if len(matched) == 0 {
		p.removedNothing(r, selector, nil)
		return
	}
	gone := &removal{reply: protocol.Reply{Result: protocol.ResultSuccess, State: protocol.StateFinished, Holders: p.draft.Show(matched)}}
	for _, h := range matched {
		gone.tokens = append(gone.tokens, h.Token)
	}
	p.remove(r, gone)
	p.draft.Force(matched, r.stamp())
}

func (p *plan) remove(r *Request, gone *removal) {
	p.verdicts = append(p.verdicts, verdict{kind: removed, request: r, removal: gone})
}

// removedNothing answers a removal that finds nothing to end, which may be its own doing.
func (p *plan) removedNothing(r *Request, selector rules.Selector, matched []*rules.Holder) {
	if r.removal == nil {
		p.refuse(r, p.notHeld(selector, matched))
		return
	}
	stamp := r.stamp()
	_, recorded := p.draft.EndOf(r.removal.tokens[len(r.removal.tokens)-1])
	selector.Tokens = nil
	switch {
	case slices.ContainsFunc(p.draft.Ended, func(e rules.Ended) bool { return e.By == stamp }):
		p.remove(r, r.removal)
	case recorded && len(p.draft.MatchForce(selector)) == 0:
		p.refuse(r, p.notHeld(selector, nil))
	default:
		p.refuse(r, r.ErrorReply(&protocol.Error{
			Code:    protocol.CodeUnavailable,
			Message: "the store's answer was lost; the grant that this request matched has ended, by this request or otherwise",
		}))
	}
}

func (p *plan) notHeld(selector rules.Selector, matched []*rules.Holder) protocol.Reply {
	reply := protocol.Reply{
		Result: protocol.ResultFailure, State: protocol.StateFinished, Reason: protocol.ReasonNotHeld, Ended: p.draft.HowEnded(selector),
	}
	if len(matched) > 1 {
		reply.Holders = p.draft.Show(matched)
	}
	return reply
}

func (p *plan) refuse(r *Request, reply protocol.Reply) {
	p.verdicts = append(p.verdicts, verdict{kind: refused, request: r, reply: reply})
}
