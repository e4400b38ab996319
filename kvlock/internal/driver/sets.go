package driver

// A set is one request in the driver of each of its keys. This file makes those requests, and one answer of theirs.
// joint.go has their keys written together.

import (
	"slices"
	"strings"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/plan"
	"github.com/natslock/natslock/protocol"
)

// maxWaitingEvents lets a set hear of each move, but not of each of 256 keys once it queues on them all.
const maxWaitingEvents = 4

// set is a request for several keys, from its arrival to its answer. A bound one then lives on in its attachments.
type set struct {
	*plan.Set
	requests []*Request // in the order of the keys
	drivers  []*Driver  // the same

	grants    []protocol.KeyGrant // of the keys that have answered success
	giveBack  map[*Request]string // the stamps of grants that nobody will be told of
	cancelled bool                // one of those has ended a wait
	answered  bool
	waitsOn   []string // the keys that it has been told it queues on

	dueAs    uint64 // orders it among the sets that wait for a joint fold; 0 while it does not
	foldedAt uint64 // the node's progress at its last fold

	renewAt clock.Instant // no renewal of its bound grant starts before this
	renews  *set          // the set whose grant this one renews, if it is such upkeep
}

// SubmitSet is Submit for a request with keys, whose drivers are in the same order. The caller steps the first of
// them, and may withdraw the request there.
func SubmitSet(now clock.Instant, drivers []*Driver, session *Session, request protocol.Request, send func(protocol.Reply)) *Request {
	keys := request.KeyNames()
	sendAsSet := func(reply protocol.Reply) { send(asSet(reply, keys)) }
	if len(drivers) == 1 {
		return drivers[0].Submit(now, session, request.ForKey(request.Keys[0]), sendAsSet)
	}
	serial, requests := drivers[0].node.nextSerial(), make([]*Request, len(drivers))
	for i, d := range drivers {
		requests[i] = newRequest(d.node, serial, now, session, request.ForKey(request.Keys[i]), sendAsSet)
	}
	startSet(drivers, requests, plan.NewSet(planned(requests)))
	return requests[0]
}

func planned(requests []*Request) (inner []*plan.Request) {
	for _, r := range requests {
		inner = append(inner, &r.Request)
	}
	return inner
}

func startSet(drivers []*Driver, requests []*Request, inner *plan.Set) *set {
	s := &set{Set: inner, requests: requests, drivers: drivers}
	for i, r := range requests {
		r.set, r.Set = s, inner
		drivers[i].take(r)
	}
	drivers[0].node.makeDue(s)
	return s
}

// asSet turns what one key tells a set into what the client is told. Key stays where it names the one that is in the way, or lost.
func asSet(reply protocol.Reply, keys []string) protocol.Reply {
	if reply.Key != "" && reply.Keys == nil {
		reply.Keys = keys
	}
	if reply.Remaining > 0 && reply.Grants == nil {
		reply.Grants = []protocol.KeyGrant{grantIn(&reply)}
	}
	if reply.Event == "" && reply.State != protocol.StateWaiting && reply.Attempts == 0 || reply.Result == protocol.ResultSuccess ||
		reply.State == protocol.StateCancelled {
		reply.Key = ""
	}
	reply.Member, reply.Previous = "", nil
	return reply
}

func grantIn(reply *protocol.Reply) protocol.KeyGrant {
	return protocol.KeyGrant{Key: reply.Key, Member: reply.Member, Previous: reply.Previous}
}

// hear takes what one key tells the set, and reports whether the client is to be told that. A success needs all the
// keys, whose verdicts are from one write. Any other answer ends the set.
func (s *set) hear(reply *protocol.Reply, now clock.Instant) (tell bool) {
	switch {
	case s.answered:
		return false
	case reply.Event != "":
		if !s.requests[0].Queues() {
			return true
		}
		tell = len(s.waitsOn) < maxWaitingEvents && (len(s.waitsOn) == 0 || s.waitsOn[len(s.waitsOn)-1] != reply.Key)
		if tell {
			s.waitsOn = append(s.waitsOn, reply.Key)
		}
		return tell
	case reply.Result == protocol.ResultSuccess:
		s.grants, s.cancelled = append(s.grants, grantIn(reply)), s.cancelled || reply.Cancelled
		if len(s.grants) < len(s.requests) {
			return false
		}
		if reply.Remaining > 0 {
			reply.Grants = s.grantsInOrder()
		}
	}
	s.end(*reply, now)
	reply.Cancelled = reply.Cancelled || s.cancelled && reply.Error == nil
	return true
}

func (s *set) grantsInOrder() []protocol.KeyGrant {
	return slices.SortedFunc(slices.Values(s.grants), func(a, b protocol.KeyGrant) int { return strings.Compare(a.Key, b.Key) })
}

// end ends the set's requests on its other keys, and gives back a grant that may have been written for it.
func (s *set) end(reply protocol.Reply, now clock.Instant) {
	node := s.drivers[0].node
	s.answered, s.grants = true, nil
	node.dropDue(s)
	for i, d := range s.drivers {
		d.timer.Now = now
		d.clients.answer(s.requests[i], reply)
		node.touch(d)
	}
	if s.renews != nil {
		s.renews.renewAt = 0
		if reply.Result != protocol.ResultSuccess {
			s.renews.renewAt = now.Add(maxBackoff)
		}
	}
	if r := s.requests[0]; len(s.giveBack) > 0 {
		s.startUpkeep(now, s.drivers, r.longestBlock(), func(r *Request) plan.Upkeep { return plan.Upkeep{GiveBack: s.giveBack[r]} })
	}
}

func (s *set) noteGiveBack(r *Request, stamp string) {
	if s.giveBack == nil {
		s.giveBack = map[*Request]string{}
	}
	s.giveBack[r] = stamp
}

// startUpkeep has the sidecar ask, on some of the set's keys, for what no client will. It tries for a span at least.
func (s *set) startUpkeep(now clock.Instant, drivers []*Driver, span time.Duration, upkeep func(*Request) plan.Upkeep) *set {
	node := drivers[0].node
	if node.own == nil {
		node.own = node.NewSession(plan.Client{}, false)
	}
	var requests []*Request
	serial := node.nextSerial()
	for i, r := range s.requests {
		if slices.Contains(drivers, s.drivers[i]) {
			requests = append(requests, &Request{
				Request: r.ForUpkeep(upkeep(r), serial, node.id(serial), now), session: node.own, send: func(protocol.Reply) {},
				deadline: now.Add(span), wake: clock.Alarm{Order: serial},
			})
		}
	}
	return startSet(drivers, requests, &plan.Set{Requests: planned(requests)})
}

// attached returns the drivers that still look after the set's grant for its connection.
func (s *set) attached(token uint64) []*Driver {
	return slices.DeleteFunc(slices.Clone(s.drivers), func(d *Driver) bool { return d.clients.attachments.find(s.requests[0].session, token) == nil })
}

// latestEnd returns the latest end of the set's grant that any of its keys has seen. Each key's attachment stays until
// then: after a renewal that got no answer only some keys may know of it, and a close must still end the grant on all.
func (s *set) latestEnd(token uint64) (end clock.Instant) {
	for _, d := range s.attached(token) {
		end = max(end, d.clients.attachments.find(s.requests[0].session, token).validUntil)
	}
	return end
}

// renew is called by each key's attachment that is due. It returns when to call again, unless a record comes first.
func (s *set) renew(token uint64, now clock.Instant) clock.Instant {
	if s.renewAt <= now {
		s.renewAt = clock.Never
		if drivers := s.attached(token); len(drivers) == len(s.drivers) {
			s.startUpkeep(now, drivers, storeTimeout, func(*Request) plan.Upkeep { return plan.Upkeep{Renew: token} }).renews = s
		}
	}
	return s.renewAt
}

// disconnect ends the set's grant on some keys, if it is bound to the set's connection.
func (s *set) disconnect(now clock.Instant, drivers []*Driver) {
	s.startUpkeep(now, drivers, minCleanupTime, func(*Request) plan.Upkeep { return plan.Upkeep{Disconnect: true} })
}

// lose stops the renewals of a set that has lost a key, and lets no other key tell of that again.
func (s *set) lose(token uint64) {
	for _, d := range s.attached(token) {
		a := d.clients.attachments.find(s.requests[0].session, token)
		a.lost, a.send = true, nil
	}
}

// nextAttempt has all the keys of a set that does not queue follow the one that has refused it.
func (s *set) nextAttempt(refused *Request) {
	for i, r := range s.requests {
		c := &s.drivers[i].clients
		r.Attempts, r.Due = refused.Attempts, refused.Due
		c.requests.start(r)
		c.requests.wakeAt(r, r.Due)
		c.node.touch(s.drivers[i])
	}
	s.foldedAt = 0
}

// moved has the keys on which a set now queues look at it, and the others leave it alone.
func (s *set) moved(now clock.Instant) {
	for i, own := range s.requests {
		c := &s.drivers[i].clients
		c.requests.start(own)
		own.Attempts = 1
		sameLease, queued := own.SameLease()
		for _, r := range c.requests.among(sameLease) {
			switch {
			case !r.Queues() || !r.Started:
			case queued:
				c.requests.wakeAt(r, now)
			default:
				c.requests.wakeAt(r, r.deadline)
			}
		}
	}
}
