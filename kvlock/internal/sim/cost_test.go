package sim

import (
	"fmt"
	"maps"
	"testing"
	"time"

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

func TestFarSidecarGetsItsShareOfAHotKey(t *testing.T) {
	s := newStage()
	cycles := cycle(s, 8, map[string]time.Duration{"near": ms / 2, "mid": ms, "far": 5 * ms}, "near", "mid", "far")
	total := cycles["near"] + cycles["mid"] + cycles["far"]
	t.Logf("%v, with %d writes and %d reads", cycles, s.writes, s.reads)
	if cycles["far"] < total/10 || total < 200 {
		t.Errorf("the cycles of each sidecar are %v", cycles)
	}
}

func TestThirtySidecarsShareAHotKeyWithoutRacing(t *testing.T) {
	s, latencies, names := newStage(), map[string]time.Duration{}, []string{}
	for i := range 30 {
		names = append(names, fmt.Sprint("s", i))
		latencies[names[i]] = ms + time.Duration(i)*10*time.Microsecond
	}
	cycles := cycle(s, 2, latencies, names...)
	sum := func() (total int) {
		for _, n := range cycles {
			total += n
		}
		return total
	}
	before, writes, early := sum(), s.writes, maps.Clone(cycles)
	s.advance(time.Second)
	total, writes := sum()-before, s.writes-writes
	t.Logf("%d cycles took %d writes", total, writes)
	if total < 200 || writes >= 3*total {
		t.Errorf("%d cycles took %d writes", total, writes)
	}
	for _, name := range names {
		if share := cycles[name] - early[name]; share < total/len(names)/2 {
			t.Errorf("%s had %d of %d cycles", name, share, total)
		}
	}
}
