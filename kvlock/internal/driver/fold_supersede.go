package driver

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
)

// foldSupersede keeps the rule of rules/supersede.go for this sidecar's ordinary waiters. The newest puts its
// name in the record, and the others leave the queue.
func (p *plan) foldSupersede() {
	waiting := slices.DeleteFunc(slices.Clone(p.contenders.superseding), func(c *contender) bool { return p.served[c] })
	for _, c := range p.afterLastGranted() {
		lease, arrived := c.requests[0].lease, p.node.Clock.At(c.arrived)
		if !p.served[c] && !c.named && !c.tooLateToSupersede(p.now) && !p.draft.Overtaken(lease, arrived) {
			p.draft.Supersede(lease, 0, arrived)
			p.named, p.write = c, true
		}
	}
	for _, c := range waiting {
		r := c.requests[0]
		switch newest := p.draft.Newest; {
		case newest.Lease == r.lease && (c == p.named || c.named && p.queueIsStored()):
			continue
		case newest.Lease != r.lease && newest.Arrived != 0 && !c.tooLateToSupersede(p.now):
			p.dismiss(c, func(r *Request) protocol.Reply { return r.superseded(p.now) })
		default:
			p.dismiss(c, (*Request).placeLost)
		}
	}
}

// afterLastGranted returns the contenders with supersede that may still become the newest. One that finds its own grant
// in the record has replaced all that came before it, although the store never answered that write.
func (p *plan) afterLastGranted() []*contender {
	all := p.contenders.superseding
	for i, c := range slices.Backward(all) {
		if p.served[c] && c.grant.mayExist() {
			return all[i+1:]
		}
	}
	return all
}

// tooLateToSupersede reports whether a newer request could have come and gone, and its record with it, before
// this one was named in the record.
func (c *contender) tooLateToSupersede(now clock.Instant) bool {
	return c.Supersede && !c.named && now > c.arrived.Add(supersedeWithin)
}

func (p *plan) queueIsStored() bool {
	return slices.ContainsFunc(p.record.Queues, func(q record.Queue) bool { return q.ID == p.node.ID })
}

// dismiss answers all the requests of a contender, and leaves it out of the queue.
func (p *plan) dismiss(c *contender, reply func(*Request) protocol.Reply) {
	p.serve(c)
	for _, r := range c.requests {
		p.reply(r, reply(r))
	}
	p.write = true
}
