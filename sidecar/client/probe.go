package client

import (
	"context"
	"slices"
	"time"

	"github.com/natslock/natslock/protocol"
)

// NATS does not tell a client that the sidecar with its request has died. So the client probes a request that has had
// no answer for a while.
const (
	minProbeInterval = 2 * time.Second
	maxProbeInterval = 15 * time.Second // for a request that has queued for a minute

	probesPerAge   = 4 // the interval is a quarter of the request's age
	pausesPerProbe = 5 // a call with retryEvery is sent again after this many of its pauses

	// arrivalSlack is how long a request may take from being sent to being queued.
	arrivalSlack = time.Second
)

// probe holds the transmissions that ask whether a queued request is still alive.
type probe struct {
	attempt *transmission // the same lease, without a wait
	status  *transmission // the key's status
}

func (c *call) nextProbe() instant {
	switch {
	case c.client.onSocket() || c.once || !c.repeatable():
		return never
	case c.retryEvery > 0:
		return now().add(pausesPerProbe * c.retryEvery)
	case c.req.MaxAttempts > 1: // each attempt sends an event
		return now().add(c.req.Delay() + protocol.AnswerWithin)
	}
	at := now().add(min(max(c.activeAt.age()/probesPerAge, minProbeInterval), maxProbeInterval))
	if overdue := c.queueUntil.add(minProbeInterval); c.req.Op == protocol.OpAwait && !overdue.passed() {
		return min(at, overdue) // another sidecar can still say "pending" before the call times out
	}
	return at
}

// sendProbe sends an unanswered request again. A copy of a queued request would only join the back of another sidecar's
// queue, so for those it sends a single attempt and a status request. The attempt finds a grant whose reply was lost,
// and clears a dead sidecar's waiters from a free key. An await has no place of its own to lose, so the attempt is enough.
// If sending fails, the next probe tries again.
func (c *call) sendProbe(ctx context.Context) {
	attempt := c.remaining()
	if attempt.Wait == 0 || attempt.Ticket {
		_ = c.transmit(ctx)
		return
	}
	c.inDoubt = c.inDoubt || c.isOpen(c.probe.attempt)
	c.drop(c.probe.attempt)
	c.drop(c.probe.status)
	attempt.Wait, attempt.Events = 0, false
	c.probe.attempt, _ = c.send(ctx, attempt)
	if c.req.Op != protocol.OpAwait {
		c.probe.status, _ = c.send(ctx, protocol.Request{Op: protocol.OpStatus, Key: c.req.Key})
	}
}

// handleProbeReply handles d and returns true, unless d is the answer to the call itself.
func (c *call) handleProbeReply(ctx context.Context, d delivery) bool {
	switch {
	case d.transmission.req.Op != c.req.Op:
		c.drop(d.transmission)
		if d.Result == protocol.ResultSuccess && !c.mayBeQueued(d) {
			_ = c.transmit(ctx)
		}
		return true
	case c.req.Op == protocol.OpAwait && d.Result == protocol.ResultFailure: // the ticket has ended, whoever asked
		return false
	case d.transmission == c.probe.attempt && d.Result != protocol.ResultSuccess:
		_ = c.handleReply(d)
		return true
	}
	return false
}

// mayBeQueued reports whether the request can still be in the queue. The queue is in order of arrival, so while the
// request is in it, some listed waiter is at least as old.
func (c *call) mayBeQueued(status delivery) bool {
	age := time.Duration(status.transmission.sentAt-c.newest.sentAt) - arrivalSlack
	return age <= 0 || slices.ContainsFunc(status.Waiters, func(w protocol.Waiter) bool { return w.Waited.Duration() >= age })
}
