package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natslock/natslock/internal/monotonic"
	"github.com/natslock/natslock/protocol"
)

const (
	renewalsPerLease = 3
	pausesPerLease   = 50 // how often a renewal that fails is tried, if that is more often than maxPause
)

// keeper renews one key of a Lock, and ends the Lock when that key is lost.
type keeper struct {
	lock      *Lock
	grant     Grant
	lease     time.Duration
	margin    time.Duration
	pollEvery time.Duration
	bind      bool
	hardEnd   instant // about when the maximum duration is used up

	events  *exchange // where the lost event comes; it has no flight while nothing listens
	renewAt instant
	gone    atomic.Bool // given back or taken over, so not to be unlocked

	mu      sync.Mutex
	until   instant // only a success moves it, and only forwards
	trouble error   // why the lease is not being extended
}

func newKeeper(l *Lock, grant Grant, events *exchange, opts Options) *keeper {
	k := &keeper{lock: l, grant: grant, events: events, until: grant.until}
	k.lease, k.margin, k.bind = opts.LeaseLength(), opts.margin(), opts.Bind
	k.renewAt = grant.until.add(k.lease/renewalsPerLease - k.lease)
	k.hardEnd = never
	if opts.MaxDuration > 0 {
		k.hardEnd = grant.until.add(opts.MaxDuration - k.lease)
	}
	if !l.client.onSocket() {
		events.close()
		k.pollEvery = opts.PollEvery
	}
	return k
}

// start first renews a grant that came too late to be of use as it is.
func (k *keeper) start(ctx context.Context) error {
	if k.renewAt.passed() {
		if err := k.renew(ctx, 0); err != nil {
			k.events.close()
			return err
		}
	}
	go k.guard()
	go k.keep()
	if k.pollEvery > 0 {
		go k.poll()
	}
	return nil
}

// guard has its own goroutine, so that no slow renewal can make the context end late.
func (k *keeper) guard() {
	for {
		select {
		case <-time.After(min(k.endIfDue(), monotonic.MaxSleep)):
		case <-k.lock.ctx.Done():
			return
		}
	}
}

// endIfDue ends the lock once only the margin is left, and returns the time until then.
func (k *keeper) endIfDue() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	left := k.until.left() - k.margin
	switch {
	case left > 0:
	case k.until.add(k.lease/renewalsPerLease/2) >= k.hardEnd:
		k.lock.end(lost(k.grant.Key, fmt.Errorf("%w: %w", ErrExpired, ErrMaxDuration)))
	case k.trouble != nil:
		k.lock.end(lost(k.grant.Key, fmt.Errorf("%w: %w", ErrExpired, k.trouble)))
	default:
		k.lock.end(lost(k.grant.Key, ErrExpired))
	}
	return left
}

func (k *keeper) validUntil() instant {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.until
}

func (k *keeper) keep() {
	defer func() { k.events.close() }()
	ctx, pause := k.lock.ctx, min(k.lease/pausesPerLease, maxPause)
	for ctx.Err() == nil {
		d, err := k.events.next(ctx, k.renewAt)
		switch {
		case errors.Is(err, errSilence):
			k.setTrouble(unavailable("a renewal was not answered in time"))
			if err := k.renew(ctx, pause); err != nil {
				k.setTrouble(err)
				k.renewAt = now().add(pause)
			}
		case err != nil:
			return
		case d.err != nil && k.events.isOpen(d.flight): // listen and bind again, and learn what was missed
			k.events.close()
			k.renewAt = min(k.renewAt, now().add(firstPause))
		case d.Event == protocol.EventLost:
			k.heed(d.Reason)
		}
	}
}

// heed ends the lock only for what is certain. For a lease that runs out, the keeper's own clock decides.
func (k *keeper) heed(reason protocol.Reason) {
	k.events.close()
	switch reason {
	case protocol.ReasonForced:
		k.lock.end(lost(k.grant.Key, ErrForced))
	case protocol.ReasonReleased:
		k.lock.end(lost(k.grant.Key, ErrReleased))
	case protocol.ReasonRebound:
		k.gone.Store(true)
		k.lock.end(lost(k.grant.Key, ErrRebound))
	}
}

// poll only reads while all is well. A read may be stale, so a renewal confirms what it finds.
func (k *keeper) poll() {
	ctx, c := k.lock.ctx, k.lock.client
	isOurs := func(h protocol.Holder) bool { return h.Token == k.grant.Token && h.Ended == "" }
	for {
		select {
		case <-time.After(k.pollEvery):
		case <-ctx.Done():
			return
		}
		if status, err := c.Status(ctx, k.grant.Key); err != nil || slices.ContainsFunc(status.Holders, isOurs) {
			continue
		}
		if _, err := c.Renew(ctx, k.grant.Ref(), k.lease); errors.Is(err, ErrNotHeld) {
			k.lock.end(lost(k.grant.Key, goneError{err}))
		}
	}
}

func (k *keeper) renew(ctx context.Context, urgency time.Duration) error {
	req := k.grant.Ref().request(protocol.OpRenew)
	req.TTL = protocol.MillisOf(k.lease)
	req.Events = k.lock.client.onSocket() && len(k.events.flights) == 0
	req.Bind = k.bind && req.Events
	p := k.lock.client.pursue(req, nil)
	p.urgency = urgency
	defer func() { p.close() }()
	answer, err := p.run(ctx)
	if errors.Is(err, ErrNotHeld) {
		k.lock.end(lost(k.grant.Key, goneError{err}))
	}
	if err != nil {
		return err
	}
	if req.Events {
		k.events, p.exchange = p.exchange, k.events
	}
	k.extend(answer)
	return nil
}

func (k *keeper) extend(answer delivery) {
	k.renewAt = answer.flight.sentAt.add(k.lease / renewalsPerLease)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.until, k.trouble = max(k.until, answer.validUntil()), nil
}

func (k *keeper) unlock(ctx context.Context) error {
	if k.gone.Load() {
		return nil
	}
	_, err := k.lock.client.Unlock(ctx, k.grant.Ref())
	k.gone.CompareAndSwap(false, err == nil)
	return err
}

func (k *keeper) setTrouble(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.trouble = err
}
