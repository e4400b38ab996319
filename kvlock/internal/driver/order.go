package driver

import (
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// kind is where in a fold a request is served: changes first, then the queue, then attempts.
type kind uint8

const (
	change kind = 1 << iota // unlock, renew, force_unlock
	queued
	attempt
	look
	everyKind = change | queued | attempt | look
)

func (r *Request) kind() kind {
	switch {
	case r.Op == protocol.OpStatus:
		return look
	case r.Op != protocol.OpLock:
		return change
	case r.queues():
		return queued
	}
	return attempt
}

// order keeps the requests of one connection, and those of one lease, in the order of their arrival.
// A request joins a fold unless the fold would serve it ahead of an earlier one that has not started.
type order struct {
	sessions map[*Session]kind
	leases   map[rules.Lease]kind
}

// waitsFor returns the kinds of earlier requests that r may not share a fold with.
func (r *Request) waitsFor() (inSession, inLease kind) {
	inLease = everyKind &^ change
	switch k := r.kind(); {
	case k == look:
		return everyKind, 0
	case k == attempt:
		return look, inLease
	case k == queued || r.lease != "": // another lease's place in the queue is no concern of a change
		return look | attempt, inLease
	}
	return everyKind &^ change, inLease
}

func (o *order) allows(r *Request) bool {
	inSession, inLease := r.waitsFor()
	return o.sessions[r.session]&inSession == 0 && o.leases[r.lease]&inLease == 0
}

// note has later requests wait for r as for one of kind k.
func (o *order) note(r *Request, k kind) {
	if o.sessions == nil {
		o.sessions, o.leases = map[*Session]kind{}, map[rules.Lease]kind{}
	}
	if r.session.connected {
		o.sessions[r.session] |= k
	}
	if r.lease != "" {
		o.leases[r.lease] |= k
	}
}
