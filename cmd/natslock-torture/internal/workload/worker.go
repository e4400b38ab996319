package workload

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/natslock/natslock/protocol"
)

const (
	longestThought = 120 * ms // between two locks; it leaves the machine some breath
	resends        = 2        // of a request whose outcome is unknown
)

// worker makes one request at a time, mostly through its home way in.
type worker struct {
	*client
	name   string
	home   int
	rand   *rand.Rand
	leases int
	doubts int // how often a probe had to leave its key
}

func (w *worker) work(job func(*worker)) {
	for {
		job(w)
	}
}

func (w *worker) chance(percent int) bool { return w.rand.IntN(100) < percent }

func (w *worker) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rand.Int64N(int64(most-least)))
}

func (w *worker) sleep(least, most time.Duration) { time.Sleep(w.between(least, most)) }

func (w *worker) homeWire() wire { return w.wire(w.home) }
func (w *worker) anyWire() wire  { return w.wire(w.rand.IntN(w.ways())) }

// request returns a single attempt at an exclusive lock, under a new lease and owner.
func (w *worker) request(key string) protocol.Request {
	w.leases++
	owner := fmt.Sprintf("%s.%d", w.name, w.leases)
	return protocol.Request{
		Op: protocol.OpLock, Key: key, Owner: owner, Lease: "L" + owner, TTL: protocol.MillisOf(w.between(200*ms, 800*ms)),
	}
}

// contend asks for a lock in one of the ways that there are, and uses it if it gets it.
func (w *worker) contend(req protocol.Request) {
	defer w.sleep(0, longestThought)
	w.choosePatience(&req)
	if w.chance(10) {
		req.MaxDuration = req.TTL + protocol.MillisOf(w.between(0, 300*ms))
	}
	switch {
	case w.home < len(w.Sockets) && w.chance(15):
		w.contendBound(req)
	case req.Wait > 0 && w.chance(3):
		w.changeMind(req)
	case req.Wait > 0 && w.chance(8):
		w.contendAsRetriedCaller(req)
	default:
		if h := w.acquire(req); h != nil {
			h.use()
		}
	}
}

func (w *worker) choosePatience(req *protocol.Request) {
	switch n := w.rand.IntN(100); {
	case n < 70:
		req.Wait, req.Events = protocol.MillisOf(w.between(time.Second, 4*time.Second)), true
	case n < 80:
		req.Wait, req.Events = protocol.MillisOf(w.between(ms, 100*ms)), true
	case n < 90:
		req.MaxAttempts, req.AttemptDelay = 2+w.rand.IntN(3), new(protocol.MillisOf(w.between(0, 40*ms)))
	}
}

// acquire does as the protocol asks when the outcome is unknown: it sends the same lease again, or unlocks it.
func (w *worker) acquire(req protocol.Request) *held {
	reply := w.send(w.homeWire(), req)
	for i := 0; i < resends && !definite(reply) && w.chance(60); i++ {
		reply = w.send(w.anyWire(), req)
	}
	h := &held{worker: w, req: req, token: reply.Token}
	if succeeded(reply) {
		return h
	}
	if !definite(reply) && w.chance(70) {
		h.unlock(w.anyWire())
	}
	return nil
}

// changeMind unlocks a lease while it waits, which races with its grant.
func (w *worker) changeMind(req protocol.Request) {
	h := &held{worker: w, req: req}
	var waiting sync.WaitGroup
	var reply protocol.Reply
	home := w.homeWire()
	waiting.Go(func() { reply = w.send(home, req) })
	w.sleep(0, 30*ms)
	h.unlock(w.anyWire())
	if waiting.Wait(); succeeded(reply) {
		h.unlock(home)
	}
}
