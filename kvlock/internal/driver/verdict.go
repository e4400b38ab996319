package driver

import (
	"slices"
	"sync"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

type verdictKind int

const (
	granted verdictKind = iota
	repeated
	renewed
	removed
	blocked // a lock request is kept out
	refused // with its reply
)

// verdict is what a request is told if its plan holds good.
type verdict struct {
	kind       verdictKind
	request    *Request
	reply      protocol.Reply
	validUntil clock.Instant // of a lease
	removal    *removal
}

func (p *plan) succeed(kind verdictKind, r *Request, h *rules.Holder) {
	reply := protocol.Reply{
		Result: protocol.ResultSuccess, State: protocol.StateFinished, Owner: h.Owner, Lease: r.Lease, Token: h.Token, Repeated: kind == repeated,
	}
	if previous := h.Previous; kind != renewed && previous.Ended != "" {
		reply.Previous = &previous
	}
	p.write = true
	p.verdicts = append(p.verdicts, verdict{kind: kind, request: r, reply: reply, validUntil: p.at.Add(p.draft.Left(h))})
}

// sending notes that a verdict's write is on its way.
func (d *Driver) sending(v *verdict) {
	if v.kind == granted {
		v.request.contender.writing = true
	}
	if v.kind == removed && v.request.Op == protocol.OpUnlock {
		if h := d.holdOf(v.request.session, v.removal.tokens[0]); h != nil && !slices.Contains(h.unlocks, v.request.stamp()) {
			h.unlocks = append(h.unlocks, v.request.stamp())
		}
	}
}

// sent notes how a verdict's write came out.
func (d *Driver) sent(v *verdict, outcome Outcome) {
	r := v.request
	if v.kind == granted {
		r.contender.writing = false
		r.contender.doubt = r.contender.doubt || outcome != NotSent
	}
	if v.kind != removed || r.removal != nil {
		return
	}
	switch outcome {
	case Unknown:
		r.removal = v.removal
	case Refused:
		v.removal.over = d.base.revision
		r.refused = append(r.refused, v.removal)
	}
}

func (d *Driver) standOnWrite(p *plan) {
	view := sync.OnceValue(d.view)
	for i := range p.verdicts {
		if v := &p.verdicts[i]; !v.request.answered {
			d.stand(v, p, view)
		}
	}
}

// standOnRead acts on the refusals that the base is fresh enough for, and reports whether there were any.
func (d *Driver) standOnRead(p *plan) (stood bool) {
	view := sync.OnceValue(d.view)
	for i := range p.verdicts {
		r := p.verdicts[i].request
		since := r.arrived
		if r.due <= d.now {
			since = r.due
		} else if p.unlisted && r.queues() {
			continue
		}
		if !d.freshSince(since) {
			p.read = true
		} else if !r.answered {
			d.stand(&p.verdicts[i], p, view)
			stood = true
		}
	}
	return stood
}

func (d *Driver) stand(v *verdict, p *plan, view func() *rules.Draft) {
	switch r := v.request; v.kind {
	case refused:
		r.answer(v.reply)
	case removed:
		r.answer(v.removal.reply)
		d.cancelEarlier(v.removal.lease, r)
	case blocked:
		r.contender.doubt = false
		d.keptOut(r, p, view)
	default:
		d.succeed(v)
	}
}

// succeed answers with a lease. One that is used up already is no success, and its request goes into the next fold.
func (d *Driver) succeed(v *verdict) {
	r, reply := v.request, v.reply
	reply.Remaining, reply.Waited = protocol.MillisOf(v.validUntil.Sub(d.now)), r.waited()
	if reply.Remaining <= 0 || d.node.rolledBack {
		return
	}
	if c := r.contender; c != nil {
		reply.Attempts = r.attempts + 1
		if r.queues() {
			reply.Attempts = 1
		}
		if c.doubt = false; slices.ContainsFunc(c.requests, func(other *Request) bool { return other != r }) {
			c.stamp = d.node.stamp(d.node.next()) // the grant is known now, and no longer the others' to give back
		}
	}
	if reply.Token == 0 {
		reply.Token = d.base.record.Live(r.lease).Token
	}
	r.answer(reply)
	d.keep(r, reply.Token, v.validUntil)
}
