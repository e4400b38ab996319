package sim

import (
	"slices"
	"time"

	"github.com/natslock/natslock/protocol"
)

const (
	// One dead sidecar delays a key by at most deadStall, and any number by manyDeadStall.
	deadStall, manyDeadStall = 3 * time.Second, 4 * time.Second
	// starved is how long a request that waits for no lock may take on a healthy store, beside its round trips.
	starved = 500 * ms
)

// checkAnswers is the first half of promise 6, and that neither a healthy store nor a busy sidecar fails a request.
func (h *history) checkAnswers() error {
	for _, c := range h.calls {
		took, s := c.ended-c.sent, c.conn.sidecar
		for _, paused := range h.pauses(s) {
			took -= max(min(paused.to, c.ended)-max(paused.from, c.sent), 0)
		}
		givenUp := c.withdrawn || c.cancelled() || c.ended >= min(c.conn.ended, s.leaving)
		switch timedOut := c.reply.State == protocol.StateTimeout; {
		case took > c.Patience()+protocol.AnswerWithin:
			return broken("answer", "%v came too late", c)
		case c.reply.Error != nil && c.reply.Error.Code != protocol.CodeUnavailable:
			return broken("answer", "%v: %v", c, c.reply.Error)
		case timedOut && !c.collects() && c.ended-c.sent < c.Patience()-c.Patience()/1000 && (c.queues() || h.healthy(c.open())):
			return broken("answer", "%v gave up early", c)
		case c.reply.Attempts > max(c.MaxAttempts, 1):
			return broken("answer", "%v tried too often", c)
		case givenUp, h.leaseTooShort(c), c.Supersede && !h.healthy(c.open()):
		case c.Wait == patience && !c.succeeded():
			return broken("served", "%v was never served, though all had healed", c)
		case h.healthy(c.open()) && (c.unsure() || took > c.Patience()+h.starvedAfter()*time.Duration(max(c.MaxAttempts, 1))):
			return broken("starved", "%v had a healthy store", c)
		}
	}
	return nil
}

// starvedAfter is how long a sidecar may need to get a write in among the others.
func (w *world) starvedAfter() time.Duration {
	if w.keepIdle == 0 { // a sidecar hears no request to yield while it has no driver; a real one keeps its last 2,048
		return 3 * w.grown(starved, 16)
	}
	return w.grown(starved, 16)
}

// leaseTooShort reports whether a request was rightly told that its lease is over before the store can answer.
func (h *history) leaseTooShort(c *call) bool {
	blamed := c.reply.Error != nil && (c.reply.Error.Field == "ttl_ms" || c.reply.Error.Field == "max_duration_ms")
	if blamed && h.healthy(c.open()) {
		h.totals["lock: too short for its link"]++
	}
	return blamed && (h.shorterThanTrip(c) || !h.healthy(c.open()))
}

func (h *history) shorterThanTrip(c *call) bool {
	trip := 2*h.latency[c.conn.sidecar.host] + ms
	if c.Op == protocol.OpRenew && c.TTL == 0 { // it keeps the TTL of an earlier request
		return slices.ContainsFunc(c.job.calls, func(other *call) bool { return other.TTL != 0 && other.TTL.Duration() <= trip })
	}
	return c.LeaseLength() <= trip
}

// checkHandOver is promise 3, for every way in which room is made: a waiter that has room does not wait on.
func (h *history) checkHandOver() error {
	var starts []moment
	for _, s := range h.occupancies {
		starts = append(starts, s.to+1)
	}
	for _, c := range h.locks {
		starts = append(starts, c.sent, c.ended+1)
	}
	for _, f := range h.faults {
		starts = append(starts, f.to+recovery+1)
	}
	for _, start := range starts {
		window := span{start, start + h.prompt()}
		if !slices.ContainsFunc(h.locks, func(c *call) bool { return c.waitsThrough(window) }) {
			continue
		}
		if waiter := h.keptWaiting(window); waiter != nil {
			return broken("hand-over", "%v had room from %s", waiter, showTime(start))
		}
	}
	return nil
}

func (c *call) waitsThrough(s span) bool { return c.queues() && c.sent <= s.from && c.ended > s.to }

// keptWaiting returns a waiter that should have been granted within the window, and was not.
func (h *history) keptWaiting(window span) *call {
	dead := h.deadQueues(span{window.from, window.to + deadStall*time.Duration(len(h.sidecars))})
	window.to += h.stall(dead, window.from)
	holders := h.occupants(window)
	if !h.healthy(window) || !holders.fits() || len(holders) > 0 && (dead != nil || !holders[0].Shared()) {
		return nil
	}
	still := len(holders) == 0 && !slices.ContainsFunc(h.locks, func(c *call) bool { return window.overlaps(span{c.ended, c.ended}) })
	for _, waiter := range h.locks {
		if waiter.waitsThrough(window) && !h.outrun(waiter) && (still || dead == nil && slices.Concat(holders, h.competitors(waiter, window)).fits()) {
			return waiter
		}
	}
	return nil
}

// competitors returns a waiter and the requests that may have been ahead of it in a window.
func (h *history) competitors(waiter *call, window span) (competitors group) {
	for _, c := range h.locks {
		if c.open().overlaps(window) && (c.job.calls[0].sent < waiter.sent+h.grown(orderWindow, 4) || !h.healthy(span{waiter.sent, c.sent})) {
			competitors = append(competitors, &c.job.terms)
		}
	}
	return competitors
}

// checkFreeKey is the second half of promise 6, also for a key that has room beside its holders.
func (h *history) checkFreeKey() error {
	for _, c := range h.locks {
		if c.reply.State != protocol.StateTimeout || !h.healthy(c.open()) {
			continue
		}
		window := span{max(c.sent, c.ended-h.prompt()), c.ended}
		dead := len(h.deadQueues(window))
		if dead > 0 {
			window.from -= deadStall
		}
		others := h.inTheWay(c, window)
		if append(others, &c.Request).fits() && (dead == 0 || dead == 1 && len(others) == 0 && h.healthy(window)) {
			return broken("free key", "%v was refused beside only [%v]", c, others)
		}
	}
	return nil
}

// inTheWay returns all that may have held the key or stood in line in a window.
func (h *history) inTheWay(refused *call, window span) (others group) {
	lately := span{window.from - h.prompt(), window.to}
	for _, c := range h.locks {
		if c != refused && c.open().overlaps(lately) && (c.queues() || c.ended >= refused.sent) {
			others = append(others, &c.job.terms)
			window = lately // waiters go first, and their hand-over takes time
		}
	}
	return append(others, h.occupants(window)...)
}

// checkEmpty checks that once all is over nobody is listed, and the record removes itself.
func (h *history) checkEmpty() error {
	status := h.calls[len(h.calls)-1]
	if len(status.reply.Holders) > 0 || status.reply.WaiterCount > 0 {
		return broken("empty", "%v after every client had finished", status)
	}
	linger := 12 * time.Second
	if h.load == sleeping && h.supersedes > 0 {
		linger += aDay.Duration() + protocol.OutcomeKept
	}
	if h.unknownCreate {
		linger += 10 * time.Minute
	}
	if stored := h.bucket.at(status.ended+linger, h.key); stored.revision != 0 {
		return broken("empty", "the record of a free key stays until %s", showTime(stored.expires))
	}
	return nil
}
