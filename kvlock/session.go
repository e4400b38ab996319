package kvlock

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/protocol"
)

const (
	// maxUnstarted is how many of a session's requests may have yet to reach the store before [Session.Pace] blocks.
	maxUnstarted = 256
	// silentAfter ends the pacing in an outage, when the requests behind a flood are owed their answers all the same.
	silentAfter = 500 * time.Millisecond
)

// SessionOptions describe a client.
type SessionOptions struct {
	PID int // shown with its locks; 0 if not known

	// Connectionless is for clients whose end cannot be seen. They get no bound locks, no watch and no lost event,
	// and their requests keep no order among each other.
	Connectionless bool
}

// Session is one client's connection. Its requests on one key start in the order of their submission.
type Session struct {
	locker    *Locker
	connected bool

	// The rest is under the Locker's mutex.
	requests        *driver.Session
	changes, others line // apart, since all clients without a connection share a session, and holders among them must get through
	ended           bool
}

// NewSession returns a session, which the caller ends with Close or Abandon.
func (l *Locker) NewSession(options SessionOptions) *Session {
	l.mu.Lock()
	defer l.release()
	return &Session{locker: l, connected: !options.Connectionless, requests: l.node.NewSession(options.PID, !options.Connectionless)}
}

// Do serves one request that needs no connection, and returns its answer. If ctx ends first, the request
// is withdrawn: a lock request is then answered as cancelled, and leaves no grant behind.
func (l *Locker) Do(ctx context.Context, request protocol.Request) protocol.Reply {
	answer := make(chan protocol.Reply, 1)
	request.Events = false
	withdraw := l.direct.submit(request, func(reply protocol.Reply) { answer <- reply })
	defer context.AfterFunc(ctx, withdraw)()
	return <-answer
}

// Submit starts a request, and never blocks. send gets the request's events and its one answer, on any
// goroutine, one call at a time over the whole Locker. It must not block, nor call Do or the Locker's Close.
func (s *Session) Submit(request protocol.Request, send func(protocol.Reply)) {
	s.submit(request, send)
}

func (s *Session) submit(asked protocol.Request, send func(protocol.Reply)) (withdraw func()) {
	request, fault := asked.Checked()
	if request.Op == protocol.OpLock && request.Lease == "" {
		request.Lease = rand.Text()
	}
	l := s.locker
	l.mu.Lock()
	defer l.release()
	if fault == nil {
		fault = s.refusal(request)
	}
	switch {
	case fault != nil:
		l.outbox.send(send, asked.ErrorReply(fault))
		return func() {}
	case request.Op == protocol.OpList || request.Op == protocol.OpWatch:
		return l.startScan(&scan{session: s, request: request, send: send})
	case request.Op == protocol.OpForceUnlock:
		send = l.logForced(request, send)
	}
	return l.startOnKey(s, request, l.logFaults(request.Key, send))
}

func (s *Session) refusal(request protocol.Request) *protocol.Error {
	switch {
	case request.Bind && !s.connected:
		return &protocol.Error{Code: protocol.CodeInvalidRequest, Field: "bind",
			Message: "bind needs a connection whose end can be seen: use the socket, or set ttl_ms and renew"}
	case request.Op == protocol.OpWatch && !s.connected:
		return &protocol.Error{Code: protocol.CodeInvalidRequest, Field: "op", Message: "watch needs a connection: use the socket"}
	case s.locker.refusal != "":
		return unavailable(s.locker.refusal)
	case s.ended:
		return unavailable("the session has ended")
	}
	return nil
}

func unavailable(message string) *protocol.Error {
	return &protocol.Error{Code: protocol.CodeUnavailable, Message: message}
}

func (l *Locker) startOnKey(s *Session, request protocol.Request, send func(protocol.Reply)) (withdraw func()) {
	k := l.keyNamed(request.Key)
	switch {
	case request.Op != protocol.OpLock && request.Op != protocol.OpStatus:
		k.line = &s.changes
	case k.standsIn == nil:
		k.line = &s.others
	}
	r := k.Submit(now(), s.requests, request, send)
	l.step(k)
	return func() {
		l.mu.Lock()
		defer l.release()
		if l.keys.byName[k.Key] == k { // else it was answered long ago
			k.Tick(now())
			r.Cancel()
			l.step(k)
		}
	}
}

func (l *Locker) logForced(request protocol.Request, send func(protocol.Reply)) func(protocol.Reply) {
	return func(reply protocol.Reply) {
		owners, tokens := []string{}, []uint64{}
		for _, h := range reply.Holders {
			owners, tokens = append(owners, h.Owner), append(tokens, h.Token)
		}
		l.log.Warn("forced unlock", "key", request.Key, "note", request.Note, "result", reply.Result, "owners", owners, "tokens", tokens)
		send(reply)
	}
}

func (l *Locker) logFaults(key string, send func(protocol.Reply)) func(protocol.Reply) {
	return func(reply protocol.Reply) {
		if reply.Error != nil && reply.Error.Code == protocol.CodeInternal {
			l.log.Error("a request failed", "key", key, "error", reply.Error.Message)
		}
		send(reply)
	}
}

// Pace blocks while many of the session's requests have yet to reach a store that is answering. A caller that
// reads requests from a client calls it before each, so that a flood waits in the client.
func (s *Session) Pace(ctx context.Context) {
	for left := s.paceFor(); left > 0 && ctx.Err() == nil; left = s.paceFor() {
		limited, cancel := context.WithTimeout(ctx, left)
		s.locker.await(limited, s.hasRoom)
		cancel()
	}
}

func (s *Session) hasRoom() bool { return s.requests.Unstarted() < maxUnstarted }

func (s *Session) paceFor() time.Duration {
	s.locker.mu.Lock()
	defer s.locker.mu.Unlock()
	if s.hasRoom() {
		return 0
	}
	return s.locker.slots.lastAnswer.Add(silentAfter).Sub(now())
}

// Close ends a session whose client has closed or died. Its waiters leave the queue, and its bound locks are unlocked.
func (s *Session) Close() { s.end(true) }

// Abandon ends a session whose client may still be working. Its bound locks stay until their leases end.
func (s *Session) Abandon() { s.end(false) }

func (s *Session) end(clientClosed bool) {
	l := s.locker
	l.mu.Lock()
	defer l.release()
	s.ended = true
	l.endWatches(func(w *scan) bool { return w.session == s })
	for _, d := range s.requests.End(now(), clientClosed) {
		if k := l.keys.byName[d.Key]; k != nil {
			l.step(k)
		}
	}
}
