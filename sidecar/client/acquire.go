package client

import (
	"context"
	"errors"
	"time"

	"github.com/natslock/natslock/protocol"
)

// cleanupTimeout bounds an unlock that no caller's context bounds. If it fails, the grant ends with its lease.
const cleanupTimeout = 2 * time.Second

// Acquire takes a lock and leaves it alone: it lasts until its lease ends or someone unlocks it, from any
// process. When Acquire gives up, it unlocks its lease, so that nothing is granted to a caller that has gone.
// It returns [ErrHeld] or [ErrCancelled].
func (c *Client) Acquire(ctx context.Context, key string, opts Options) (Grant, error) {
	req, err := opts.request(ctx, key)
	if err != nil {
		return Grant{}, err
	}
	var grant Grant
	err = c.pending.run(ctx, func(ctx context.Context) (err error) {
		var events *exchange
		if grant, events, err = c.acquire(ctx, req, opts); err == nil {
			events.close()
		}
		return err
	})
	return grant, err
}

// acquire returns the grant, and the exchange that will receive its lost event.
func (c *Client) acquire(ctx context.Context, req protocol.Request, opts Options) (Grant, *exchange, error) {
	call := c.newCall(req, opts.onEvent)
	answer, err := call.run(ctx)
	if err == nil {
		answer.Key, answer.Lease = req.Key, req.Lease
		return grantOf(answer), call.exchange, nil
	}
	callerDecides := opts.Lease != "" && ctx.Err() == nil && errors.Is(err, ErrUnavailable)
	giveBack := call.mayHaveLanded() && !callerDecides
	call.close()
	if giveBack {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		_, _ = c.Unlock(ctx, Ref{Key: req.Key, Lease: req.Lease})
	}
	return Grant{}, nil, err
}

func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}

// Renew makes a lease last for ttl from now; zero is the same length as last time. It never shortens a lease.
// It returns [ErrNotHeld].
func (c *Client) Renew(ctx context.Context, ref Ref, ttl time.Duration) (Grant, error) {
	req := ref.request(protocol.OpRenew)
	req.TTL = millisUp(ttl)
	answer, err := c.do(ctx, req)
	if err != nil {
		return Grant{}, err
	}
	if answer.Lease == "" {
		answer.Lease = ref.Lease
	}
	return grantOf(answer), nil
}
