package peers

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
)

// takeOverWithin is the promise for the notices of a sidecar that has died.
const takeOverWithin = 15 * time.Second

// network joins trackers, and has one key with tickets once hasKey is set.
type network struct {
	t *testing.T

	mu        sync.Mutex
	members   []*member
	hasKey    bool
	messages  int
	lostLists int           // how many of the next lists get no answer
	listTakes time.Duration // before it is answered
}

type member struct {
	*Tracker
	net  *network
	stop func()

	// The network's mutex guards these.
	inbox   chan *nats.Msg
	cut     bool
	alive   map[string]bool
	adopted []map[string]bool // who was taken for alive at each adoption of the key
}

func inNetwork(t *testing.T, test func(t *testing.T, n *network)) {
	synctest.Test(t, func(t *testing.T) { test(t, &network{t: t}) })
}

func (n *network) with(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *network) start(id string) *member {
	m := &member{net: n}
	m.Tracker = New(Config{
		ID: id, Store: m, Log: slog.New(slog.DiscardHandler),
		Healthy:  func() (healthy bool) { n.with(func() { healthy = !m.cut }); return healthy },
		SetAlive: func(alive map[string]bool) { n.with(func() { m.alive = alive }) },
		Adopt: func(keys []string) {
			if len(keys) > 0 {
				n.with(func() { m.adopted = append(m.adopted, m.alive) })
			}
		},
	})
	n.with(func() { n.members = append(n.members, m) })
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	m.stop = func() { cancel(); running.Wait() }
	n.t.Cleanup(m.stop)
	m.CatchUp()
	synctest.Wait()
	return m
}

func (m *member) TellPeers(message []byte) {
	m.net.with(func() {
		m.net.messages++
		for _, to := range m.net.members {
			if !m.cut && !to.cut && len(to.inbox) < cap(to.inbox) {
				to.inbox <- &nats.Msg{Data: message}
			}
		}
	})
}

func (m *member) FollowPeers(to chan *nats.Msg) (*nats.Subscription, error) {
	m.net.with(func() { m.inbox = to })
	return new(nats.Subscription), nil
}

func (m *member) KeysWith(ctx context.Context, _ string) (keys []string, err error) {
	var answered <-chan time.Time
	m.net.with(func() {
		if m.net.lostLists > 0 {
			m.net.lostLists--
		} else if !m.cut {
			answered = time.After(m.net.listTakes)
		}
		if m.net.hasKey {
			keys = []string{"k"}
		}
	})
	select {
	case <-answered:
		return keys, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (m *member) writeTicket() {
	m.Serve()
	m.net.with(func() { m.net.hasKey = true })
	synctest.Wait()
}

// takers returns the members that have adopted the key while they took its writer for dead, and forgets all adoptions.
func (n *network) takers() (takers []*member) {
	synctest.Wait()
	n.with(func() {
		for _, m := range n.members {
			for _, alive := range m.adopted {
				if !alive["writer"] && m.config.ID != "writer" {
					takers = append(takers, m)
				}
			}
			m.adopted = nil
		}
	})
	return takers
}

func (n *network) wantTakers(after time.Duration, want int) []*member {
	n.t.Helper()
	time.Sleep(after)
	takers := n.takers()
	if len(takers) != want {
		n.t.Fatalf("the key was taken over %d times in %v, want %d", len(takers), after, want)
	}
	return takers
}

func TestSidecarsWithoutTicketsAreSilent(t *testing.T) {
	inNetwork(t, func(t *testing.T, n *network) {
		n.start("a")
		n.start("b")
		time.Sleep(time.Hour)
		n.with(func() {
			if n.messages != 2 {
				t.Errorf("%d messages were sent, want one roll call each", n.messages)
			}
		})
	})
}

func TestLiveWriterKeepsItsKeyWhoeverComesAndGoes(t *testing.T) {
	inNetwork(t, func(_ *testing.T, n *network) {
		n.start("writer").writeTicket()
		n.start("at once")
		n.wantTakers(time.Minute+time.Second, 0)
		later := n.start("later")
		n.wantTakers(time.Minute, 0)
		later.stop()
		n.wantTakers(time.Hour, 0)
	})
}

func TestOneSidecarTakesOverFromEachThatDies(t *testing.T) {
	inNetwork(t, func(_ *testing.T, n *network) {
		inCharge := n.start("writer")
		others := []*member{n.start("a"), n.start("b"), n.start("c"), n.start("d")}
		inCharge.writeTicket()
		for range others {
			inCharge.stop() // the first time, straight after its only write
			inCharge = n.wantTakers(takeOverWithin, 1)[0]
			n.wantTakers(time.Minute, 0)
		}
	})
}

func TestLeavingHandsOverAtOnce(t *testing.T) {
	inNetwork(t, func(_ *testing.T, n *network) {
		writer, _ := n.start("writer"), n.start("other")
		writer.writeTicket()
		writer.stop()
		writer.Leave()
		n.wantTakers(2*time.Second, 1)
	})
}

func TestSidecarThatStartsTakesOverAtOnce(t *testing.T) {
	inNetwork(t, func(_ *testing.T, n *network) {
		writer := n.start("writer")
		writer.writeTicket()
		writer.stop()
		n.start("restarted")
		n.wantTakers(500*time.Millisecond, 1)
	})
}

func TestWriterThatWasCutOffIsWatchedAgainFromItsNextWrite(t *testing.T) {
	inNetwork(t, func(_ *testing.T, n *network) {
		writer, _ := n.start("writer"), n.start("other")
		writer.writeTicket()
		n.with(func() { writer.cut = true })
		n.wantTakers(takeOverWithin+minBeatGap/2, 1)

		n.with(func() { writer.cut = false })
		writer.writeTicket()
		writer.stop()
		n.wantTakers(takeOverWithin, 1)
	})
}

func TestListThatAnElectionLostIsAskedForAgainInTime(t *testing.T) {
	inNetwork(t, func(_ *testing.T, n *network) {
		writer, _ := n.start("writer"), n.start("other")
		writer.writeTicket()
		n.with(func() { n.lostLists = 1 })
		writer.stop()
		n.wantTakers(takeOverWithin, 1)
	})
}

func TestSlowListGetsMoreTime(t *testing.T) {
	inNetwork(t, func(_ *testing.T, n *network) {
		n.hasKey, n.listTakes = true, 10*time.Second
		n.start("other")
		n.wantTakers(time.Minute, 1)
	})
}

func TestSearchStartsAgainAsSoonAsALongOutageEnds(t *testing.T) {
	inNetwork(t, func(_ *testing.T, n *network) {
		writer, other := n.start("writer"), n.start("other")
		writer.writeTicket()
		writer.stop()
		n.with(func() { other.cut = true })
		n.wantTakers(10*time.Minute, 0)
		n.with(func() { other.cut = false })
		other.CatchUp()
		n.wantTakers(time.Second, 1)
	})
}
