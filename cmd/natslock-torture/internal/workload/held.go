package workload

import (
	"time"

	"github.com/natslock/natslock/protocol"
)

// held is a lock that a worker was granted. The worker never looks at the time,
// so only the token keeps it from harm when it is paused or late.
type held struct {
	*worker
	req   protocol.Request
	token uint64
}

func (h *held) use() {
	switch n := h.rand.IntN(1000); {
	case n < 10:
		h.guard(func() {}) // and never unlocks
	case n < 15:
		h.guard(h.overstay)
		h.unlock(h.homeWire())
	case n < 20:
		h.guard(h.outlastByRenewing)
		h.unlock(h.homeWire())
	case n < 80:
		h.guard(func() { h.renew(h.anyWire()) })
		h.unlock(h.homeWire())
	case n < 120:
		h.guard(h.repeat)
		h.unlock(h.homeWire())
	case n < 200:
		h.guard(h.briefly)
		h.release(h.anyWire(), protocol.Request{Owner: h.req.Owner})
	case n < 260:
		h.guard(h.briefly)
		h.release(h.anyWire(), protocol.Request{Lease: h.req.Lease, Token: h.token})
	default:
		h.guard(h.briefly)
		h.unlock(h.homeWire())
	}
}

// guard adds one to the key's counter if the lock is exclusive, with work between the read and the write.
func (h *held) guard(work func()) {
	if h.req.Shared() {
		h.sleep(0, 40*ms) // long enough for holders to pile up
		work()
		return
	}
	access := Access{Key: h.req.Key, Token: h.token}
	h.callCounters("Read", access, &access.Value)
	work()
	access.Value++
	h.callCounters("Write", access, &struct{}{})
}

func (h *held) briefly() { h.sleep(0, 8*ms) }

func (h *held) overstay() { time.Sleep(h.req.TTL.Duration() + 300*ms) }

func (h *held) outlastByRenewing() {
	for range 4 {
		time.Sleep(h.req.TTL.Duration() / 3)
		h.renew(h.anyWire())
	}
}

func (h *held) repeat() {
	again := h.req
	again.Wait, again.MaxAttempts, again.AttemptDelay = 0, 0, nil
	h.send(h.anyWire(), again)
}

func (h *held) renewal() protocol.Request {
	return protocol.Request{Op: protocol.OpRenew, Key: h.req.Key, Lease: h.req.Lease}
}

func (h *held) renew(w wire) { h.send(w, h.renewal()) }

func (h *held) unlock(w wire) { h.release(w, protocol.Request{Lease: h.req.Lease}) }

func (h *held) release(w wire, whose protocol.Request) {
	whose.Op, whose.Key = protocol.OpUnlock, h.req.Key
	for i := 0; !definite(h.send(w, whose)) && i < resends; i++ {
		w = h.anyWire()
	}
}

// contendBound takes a lock that lives as long as a connection of its own.
func (w *worker) contendBound(req protocol.Request) {
	req.Bind, req.Events, req.TTL, req.MaxDuration = true, true, protocol.MillisOf(protocol.MinBoundTTL), 0
	conn := dialSocket(w.Sockets[w.home])
	if reply := w.send(conn, req); succeeded(reply) {
		h := &held{worker: w, req: req, token: reply.Token}
		h.guard(func() { conn = h.workBound(conn) })
		if w.chance(50) {
			h.unlock(conn)
		}
	}
	w.hangUp(conn, req)
}

// workBound returns the connection to which the lock is bound afterwards.
func (h *held) workBound(conn *socketWire) *socketWire {
	if h.chance(4) {
		select {
		case <-time.After(h.req.TTL.Duration() + 300*ms):
		case <-conn.ended:
		}
	}
	if !conn.connected() || h.chance(15) {
		conn = h.rebind(conn)
	}
	h.briefly()
	return conn
}

func (h *held) rebind(old *socketWire) *socketWire {
	req := h.renewal()
	req.Bind = true
	conn := dialSocket(h.Sockets[h.rand.IntN(len(h.Sockets))])
	if succeeded(h.send(conn, req)) {
		old.close() // not recorded, since it must not end the lock any more
	} else {
		h.hangUp(old, h.req)
	}
	return conn
}
