package driver

import (
	"cmp"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

const unlockedWhileBound = "unlocked by owner while bound to another connection"

// foldChange folds an unlock, renew, force_unlock or cancel. Each is written even if it finds nothing to
// change, since only an acknowledged write shows that the snapshot was not stale.
func (p *plan) foldChange(r *Request) {
	p.write = true
	selector := rules.Selector{Lease: r.lease, Owner: r.Owner, Token: r.Token}
	if tried := r.removals.mayHaveLanded; tried != nil {
		selector.Tokens = tried.tokens
	}
	switch r.Op {
	case protocol.OpRenew:
		p.renew(r, selector)
	case protocol.OpUnlock:
		p.unlock(r, selector)
	case protocol.OpCancel:
		p.cancel(r, selector)
	default:
		p.force(r, selector)
	}
}

func (p *plan) renew(r *Request, selector rules.Selector) {
	matched := p.draft.Match(selector)
	if len(matched) != 1 {
		p.reply(r, p.notHeld(selector, matched))
		return
	}
	p.renewKnown(matched[0], p.termsOf(r))
	p.succeed(renewed, r, matched[0])
}

func (p *plan) unlock(r *Request, selector rules.Selector) {
	matched := p.draft.Match(selector)
	if len(matched) != 1 {
		if r.lease != "" {
			p.draft.Cancel(r.lease, r.id) // the lease may be waiting on another sidecar
		}
		if r.Unused {
			p.draft.DropUnusedHold(selector)
		}
		p.removedNothing(r, selector, matched)
		return
	}
	h := matched[0]
	reply := protocol.Reply{Result: protocol.ResultSuccess, State: protocol.StateFinished, Owner: h.Owner, Token: h.Token}
	p.remove(r, &removal{tokens: []uint64{h.Token}, lease: h.Lease, reply: reply})
	cause := rules.Cause{ID: r.id, Failed: r.Failed}
	if r.lease == "" && h.Binding != "" && h.Binding != r.session.id { // its client is alive, and may be at work
		cause.Failed, cause.Origin = cmp.Or(r.Failed, unlockedWhileBound), r.session.Origin
	}
	if r.Unused {
		p.draft.UnlockUnused(h, cause)
	} else {
		p.draft.Unlock(h, cause)
	}
}

func (p *plan) cancel(r *Request, selector rules.Selector) {
	p.draft.Cancel(r.cancels(), r.id)
	p.reply(r, protocol.Reply{Result: protocol.ResultSuccess, State: protocol.StateFinished, Holders: p.draft.Show(p.draft.Match(selector))})
}

func (p *plan) force(r *Request, selector rules.Selector) {
	matched := p.draft.MatchForce(selector)
	if len(matched) == 0 {
		p.removedNothing(r, selector, nil)
		return
	}
	forced := &removal{reply: protocol.Reply{Result: protocol.ResultSuccess, State: protocol.StateFinished, Holders: p.draft.Show(matched)}}
	for _, h := range matched {
		forced.tokens = append(forced.tokens, h.Token)
	}
	p.remove(r, forced)
	p.draft.Force(matched, rules.Cause{ID: r.id, Origin: r.session.Origin, ForceNote: r.Note})
}

func (p *plan) remove(r *Request, removal *removal) {
	p.verdicts = append(p.verdicts, verdict{kind: removed, request: r, removal: removal})
}

// removedNothing answers an unlock or forced unlock that finds nothing to end, perhaps because its own
// earlier write has landed.
func (p *plan) removedNothing(r *Request, selector rules.Selector, matched []*record.Holder) {
	tried := r.removals.mayHaveLanded
	if tried == nil {
		p.reply(r, p.notHeld(selector, matched))
		return
	}
	_, recorded := p.draft.Ended.Of(tried.lastToken())
	selector.Tokens = nil
	switch {
	case tried.landedIn(&p.draft.Record, r.id):
		p.remove(r, tried)
	case recorded && len(p.draft.MatchForce(selector)) == 0:
		p.reply(r, p.notHeld(selector, nil))
	default:
		p.reply(r, r.failure(protocol.CodeUnavailable, "",
			"the store's answer was lost; the grant that this request matched has ended, by this request or otherwise"))
	}
}

func (p *plan) notHeld(selector rules.Selector, matched []*record.Holder) protocol.Reply {
	reply := protocol.Reply{
		Result: protocol.ResultFailure, State: protocol.StateFinished, Reason: protocol.ReasonNotHeld,
		Ended: protocol.Ending(p.draft.HowEnded(selector)),
	}
	if len(matched) > 1 {
		reply.Holders = p.draft.Show(matched)
	}
	return reply
}
