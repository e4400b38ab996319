package driver

import (
	"cmp"
	"maps"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// Session is one client connection, or all the clients that have none.
type Session struct {
	id        string
	pid       int
	connected bool // its requests start in order, and it can have bound locks and lost events

	open      map[*Request]struct{}
	holds     map[*hold]struct{}
	unstarted int
}

// NewSession returns a session of the process pid, or of no known process for 0.
func (n *Node) NewSession(pid int, connected bool) *Session {
	return &Session{id: n.stamp(n.next()), pid: pid, connected: connected, open: map[*Request]struct{}{}, holds: map[*hold]struct{}{}}
}

// Unstarted returns how many of the session's requests have yet to reach the store.
func (s *Session) Unstarted() int { return s.unstarted }

// End withdraws the session's lock requests and stops its renewals. If the client itself has
// closed, its bound locks are unlocked. The caller steps the drivers that are returned.
func (s *Session) End(now clock.Instant, clientClosed bool) (touched []*Driver) {
	for _, r := range slices.SortedFunc(maps.Keys(s.open), bySerial) {
		r.driver.Tick(now)
		if r.Bind && clientClosed {
			r.driver.disconnect(s) // a write that binds may be on its way
		}
		if r.Op == protocol.OpLock || r.Bind {
			r.Cancel()
			touched = append(touched, r.driver)
		}
	}
	for _, h := range slices.SortedFunc(maps.Keys(s.holds), byToken) {
		h.driver.Tick(now)
		if h.bound && clientClosed {
			h.driver.disconnect(s)
		}
		h.driver.dropHold(h)
		touched = append(touched, h.driver)
	}
	return touched
}

func bySerial(a, b *Request) int { return cmp.Compare(a.serial, b.serial) }

func byToken(a, b *hold) int { return cmp.Compare(a.token, b.token) }
