package driver

import (
	"slices"

	"github.com/natslock/natslock/protocol"
)

// foldSupersede keeps the rule of rules/supersede.go for this sidecar's ordinary waiters. The newest puts its
// name in the record, and the others leave the queue.
func (p *plan) foldSupersede() {
	waiting := slices.DeleteFunc(slices.Clone(p.contenders.superseding), func(c *contender) bool { return p.served[c] })
	for _, c := range waiting {
		if r := c.requests[0]; !c.named && p.mayBeNewest(r) {
			p.draft.Supersede(r.lease, 0, p.node.Clock.At(r.arrived))
			p.named, p.write = c, true
		}
	}
	for _, c := range waiting {
		r := c.requests[0]
		switch newest := p.draft.Newest; {
		case newest.Lease == r.lease && (c == p.named || c.named && p.draft.HasQueue(p.node.ID)):
			continue
		case newest.Lease != r.lease && newest.Arrived != 0 && (c.named || !p.tooLateToSupersede(r)):
			p.dismiss(c, func(r *Request) protocol.Reply { return r.superseded(p.now) })
		default:
			p.dismiss(c, (*Request).placeLost)
		}
	}
}

func (p *plan) mayBeNewest(r *Request) bool {
	return !p.tooLateToSupersede(r) && !p.draft.Overtaken(p.node.Clock.At(r.arrived))
}

// tooLateToSupersede reports whether a newer request could have come and gone, and its record with it, since r arrived.
func (p *plan) tooLateToSupersede(r *Request) bool { return p.now > r.arrived.Add(supersedeWithin) }

// dismiss answers all the requests of a contender, and leaves it out of the queue.
func (p *plan) dismiss(c *contender, reply func(*Request) protocol.Reply) {
	p.serve(c)
	for _, r := range c.requests {
		p.reply(r, reply(r))
	}
	p.write = true
}
