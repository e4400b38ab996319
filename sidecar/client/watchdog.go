package client

import (
	"context"
	"slices"
	"time"

	"github.com/natslock/natslock/protocol"
)

// NATS does not tell a requester that the sidecar with its request has died, so a silent request is checked on.
const (
	minCheckEvery = 2 * time.Second
	maxCheckEvery = 15 * time.Second // for a request that has queued for a minute

	checksPerAge   = 4 // a queued request is checked each time it has grown a quarter older
	pausesPerCheck = 5 // an urgent request is sent again after this many of its pauses

	// arrivalSlack is how much younger than its sending a request may look in the queue.
	arrivalSlack = time.Second
)

// watchdog holds the flights that ask whether a queued request is still alive.
type watchdog struct {
	attempt *flight // the same lease, without a wait
	look    *flight // the key's status
}

func (p *pursuit) nextCheck() instant {
	switch {
	case p.client.onSocket() || p.once || !p.repeatable():
		return never
	case p.urgency > 0:
		return now().add(pausesPerCheck * p.urgency)
	case p.req.MaxAttempts > 1: // each attempt sends an event
		return now().add(p.req.Delay() + protocol.AnswerWithin)
	default:
		return now().add(min(max(p.heardAt.age()/checksPerAge, minCheckEvery), maxCheckEvery))
	}
}

// check sends a silent request again. One that queues would gain nothing from a copy at the back of another
// sidecar's queue, so it sends a single attempt instead: that finds a grant whose reply was lost, and clears
// a dead sidecar's waiters from a free key. A flight that cannot be sent is left to the next check.
func (p *pursuit) check(ctx context.Context) {
	attempt := p.rest()
	if attempt.Wait == 0 {
		_ = p.launch(ctx)
		return
	}
	p.inDoubt = p.inDoubt || p.isOpen(p.watchdog.attempt)
	p.drop(p.watchdog.attempt)
	p.drop(p.watchdog.look)
	attempt.Wait, attempt.Events = 0, false
	p.watchdog.attempt, _ = p.send(ctx, attempt)
	p.watchdog.look, _ = p.send(ctx, protocol.Request{Op: protocol.OpStatus, Key: p.req.Key})
}

// answersCheck deals with d if it is news for the watchdog, and not the request's answer.
func (p *pursuit) answersCheck(ctx context.Context, d delivery) bool {
	switch {
	case d.flight.req.Op != p.req.Op:
		p.drop(d.flight)
		if d.Result == protocol.ResultSuccess && !p.mayBeQueued(d) {
			_ = p.launch(ctx)
		}
		return true
	case d.flight == p.watchdog.attempt && d.Result != protocol.ResultSuccess:
		_ = p.settle(d)
		return true
	}
	return false
}

// mayBeQueued relies on the order of the queue: while the request is in it, the first in line is at least as old.
func (p *pursuit) mayBeQueued(status delivery) bool {
	age := time.Duration(status.flight.sentAt-p.newest.sentAt) - arrivalSlack
	return age <= 0 || slices.ContainsFunc(status.Waiters, func(w protocol.Waiter) bool { return w.Waited.Duration() >= age })
}
