package sim

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/protocol"
)

// cycle has clients on each sidecar lock and unlock one key without a pause, and counts each sidecar's cycles.
func cycle(s *stage, clients int, latencies map[string]time.Duration, names ...string) map[string]int {
	cycles, leases := map[string]int{}, 0
	var take func(name string, c *conn)
	take = func(name string, c *conn) {
		leases++
		lock := protocol.Request{Op: protocol.OpLock, Key: scenarioKey, Lease: fmt.Sprint(leases), Wait: patience}
		unlock := protocol.Request{Op: protocol.OpUnlock, Key: scenarioKey, Lease: lock.Lease}
		c.send(lock, func(protocol.Reply) {
			cycles[name]++
			s.after(0, func() { c.send(unlock, func(protocol.Reply) { s.after(0, func() { take(name, c) }) }) })
		})
	}
	for _, name := range names {
		a := s.actor(name)
		a.latency = latencies[name]
		for range clients {
			take(name, a.connect(true))
		}
	}
	s.advance(2 * time.Second)
	return cycles
}

func TestHotKeyCostsOneWriteACycle(t *testing.T) {
	for _, clients := range []int{3, 16, 200} {
		s := newStage()
		cycles := cycle(s, clients, map[string]time.Duration{"a": ms}, "a")["a"]
		if cycles < 900 || s.writes > cycles+cycles/20 || s.reads > 2 {
			t.Errorf("%d clients: %d cycles took %d writes and %d reads, in 1000 round trips", clients, cycles, s.writes, s.reads)
		}
	}
}

func TestBusyTicketsCostOneWriteACycle(t *testing.T) {
	s := newStage()
	a, cycles := s.actor("a"), 0
	a.latency = ms
	a.node.Outcomes = s.bucket.outcomes(s.now, a.clock())
	var take func(c *conn, owner string)
	take = func(c *conn, owner string) {
		var answered func(protocol.Reply)
		answered = func(reply protocol.Reply) {
			if reply.Result == protocol.ResultPending {
				s.after(0, func() {
					c.send(protocol.Request{Op: protocol.OpAwait, Key: scenarioKey, Owner: owner, Wait: 60_000}, answered)
				})
				return
			}
			cycles++
			s.after(ms, func() { // so the last holder's next ticket comes before this unlock
				c.send(protocol.Request{Op: protocol.OpUnlock, Key: scenarioKey, Owner: owner}, func(protocol.Reply) { s.after(0, func() { take(c, owner) }) })
			})
		}
		c.send(protocol.Request{Op: protocol.OpLock, Key: scenarioKey, Owner: owner, Ticket: true, Wait: patience}, answered)
	}
	for n := range 16 {
		take(a.connect(true), fmt.Sprint("wf-", n))
	}
	s.advance(2 * time.Second)
	if cycles < 600 || s.writes > cycles+cycles/20 || s.reads > 2 {
		t.Errorf("%d cycles took %d writes and %d reads", cycles, s.writes, s.reads)
	}
}

func TestALockThatCouldWaitNeedsNoHintsOnAFreeKey(t *testing.T) {
	s := newStage()
	a := s.actor("a")
	a.connect(true).send(protocol.Request{Op: protocol.OpLock, Key: scenarioKey, Lease: "mine", Wait: patience}, func(protocol.Reply) {})
	s.advance(ms)
	if s.writes != 1 || a.listens(scenarioKey) {
		t.Errorf("it took %d writes, and listens: %v", s.writes, a.listens(scenarioKey))
	}
}

func TestFarSidecarGetsItsShareOfAHotKey(t *testing.T) {
	s := newStage()
	cycles := cycle(s, 8, map[string]time.Duration{"near": ms / 2, "mid": ms, "far": 5 * ms}, "near", "mid", "far")
	total := cycles["near"] + cycles["mid"] + cycles["far"]
	t.Logf("%v, with %d writes and %d reads", cycles, s.writes, s.reads)
	if cycles["far"] < total/10 || total < 200 {
		t.Errorf("the cycles of each sidecar are %v", cycles)
	}
}

// thirtySidecars has two clients on each cycle on one key.
func thirtySidecars() (*stage, map[string]int) {
	s, latencies, names := newStage(), map[string]time.Duration{}, []string{}
	for i := range 30 {
		names = append(names, fmt.Sprint("s", i))
		latencies[names[i]] = ms + time.Duration(i)*10*time.Microsecond
	}
	return s, cycle(s, 2, latencies, names...)
}

func sum(cycles map[string]int) (total int) {
	for _, n := range cycles {
		total += n
	}
	return total
}

func TestThirtySidecarsShareAHotKeyWithoutRacing(t *testing.T) {
	s, cycles := thirtySidecars()
	writes, early := s.writes, maps.Clone(cycles)
	s.advance(time.Second)
	total, writes := sum(cycles)-sum(early), s.writes-writes
	t.Logf("%d cycles took %d writes", total, writes)
	if total < 200 || writes >= 3*total {
		t.Errorf("%d cycles took %d writes", total, writes)
	}
	for name := range cycles {
		if share := cycles[name] - early[name]; share < total/30/2 {
			t.Errorf("%s had %d of %d cycles", name, share, total)
		}
	}
	if len(cycles) != 30 {
		t.Errorf("only %d sidecars had the key", len(cycles))
	}
}

func TestMostOfThirtySidecarsAreSparedEachHint(t *testing.T) {
	s, _ := thirtySidecars()
	heard, writes := 0, s.writes
	for _, a := range s.actors {
		a.hintsHeard = 0
	}
	s.advance(time.Second)
	for _, a := range s.actors {
		heard += a.hintsHeard
	}
	writes = s.writes - writes
	if writes == 0 || heard > 10*writes {
		t.Errorf("%d writes were heard %d times", writes, heard)
	}
}

// A sidecar that has paused its hints misses the end of a yield, and must not hold the key up for that.
func TestThirtySidecarsNeverStallOverAYield(t *testing.T) {
	s, cycles := thirtySidecars()
	for i := range 30 {
		other := fmt.Sprint("other", i)
		s.yield(s.actors[0].sidecar, scenarioKey, driver.Yield{From: other, Since: epoch, Trip: 500})
		s.advance(5 * ms)
		s.yield(s.actors[0].sidecar, scenarioKey, driver.Yield{From: other, Done: true})
		before := sum(cycles)
		s.advance(30 * ms)
		if sum(cycles) == before {
			t.Errorf("no cycle ended in the 30 ms before %v", s.now)
		}
	}
}

func TestASidecarThatPausedItsHintsSeesACancel(t *testing.T) {
	s, _ := thirtySidecars()
	late, answer := s.actor("late"), protocol.Reply{}
	late.latency = ms
	lock := protocol.Request{Op: protocol.OpLock, Key: scenarioKey, Lease: "mine", Wait: patience}
	late.connect(true).send(lock, func(reply protocol.Reply) { answer = reply })
	for late.hintPauses == 0 && answer.Result == "" {
		s.advance(ms)
	}
	s.actors[0].connect(true).send(protocol.Request{Op: protocol.OpCancel, Key: scenarioKey, Lease: "mine"}, func(protocol.Reply) {})
	s.advance(150 * ms)
	if answer.State != protocol.StateCancelled {
		t.Errorf("the waiter was answered %+v", answer)
	}
}

func TestBoundLocksAreRenewedTogether(t *testing.T) {
	const locks = 10
	s := newStage()
	c := s.actor("a").connect(true)
	for n := range locks {
		c.send(protocol.Request{Op: protocol.OpLock, Key: fmt.Sprint("k", n), Lease: "mine", Bind: true}, func(protocol.Reply) {})
		s.advance(4 * ms)
	}
	s.advance(protocol.DefaultTTL/3 - 200*ms + ms/2) // so that no tick falls on the edge of a step
	moments := 0
	for range 300 {
		before := s.writes
		s.advance(ms)
		moments += min(s.writes-before, 1)
	}
	if s.writes != 2*locks || moments > 2 {
		t.Errorf("%d renewals were written at %d moments", s.writes-locks, moments)
	}
}
