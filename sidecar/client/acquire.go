package client

import (
	"context"
	"errors"
	"time"

	"github.com/natslock/natslock/protocol"
)

// giveBackWithin bounds an unlock that no caller's context bounds. If it fails, the grant ends with its lease.
const giveBackWithin = 2 * time.Second

// Grant is the reply that granted or renewed a lock: its Key, Lease, Token and Previous among others.
type Grant struct {
	Message
	until instant
}

func grantOf(d delivery) Grant { return Grant{Message: d.Message, until: d.validUntil()} }

// Deadline returns when the grant ends unless it is renewed. It counts from the sending of the request,
// through a suspend of the machine too, so ask again instead of keeping the value.
func (g Grant) Deadline() time.Time { return g.until.asTime() }

// Ref returns what names exactly this grant.
func (g Grant) Ref() Ref { return Ref{Key: g.Key, Lease: g.Lease, Token: g.Token} }

// Acquire takes a lock and leaves it alone: it lasts until its lease ends or someone unlocks it, from any
// process. When Acquire gives up, it unlocks its lease, so that nothing is granted to a caller that has gone.
// It returns [ErrHeld] or [ErrCancelled].
func (c *Client) Acquire(ctx context.Context, key string, opts Options) (Grant, error) {
	req, err := opts.request(ctx, key)
	if err != nil {
		return Grant{}, err
	}
	var grant Grant
	err = c.takers.run(ctx, func(ctx context.Context) (err error) {
		var events *exchange
		if grant, events, err = c.acquire(ctx, req, opts); err == nil {
			events.close()
		}
		return err
	})
	return grant, err
}

// acquire returns, with the grant, the exchange on which its lost event would come.
func (c *Client) acquire(ctx context.Context, req protocol.Request, opts Options) (Grant, *exchange, error) {
	p := c.pursue(req, opts.onEvent)
	answer, err := p.run(ctx)
	if err == nil {
		answer.Key, answer.Lease = req.Key, req.Lease
		return grantOf(answer), p.exchange, nil
	}
	callerDecides := opts.Lease != "" && ctx.Err() == nil && errors.Is(err, ErrUnavailable)
	giveBack := p.mayHaveLanded() && !callerDecides
	p.close()
	if giveBack {
		ctx, cancel := detached(ctx)
		defer cancel()
		_, _ = c.Unlock(ctx, Ref{Key: req.Key, Lease: req.Lease})
	}
	return Grant{}, nil, err
}

func detached(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), giveBackWithin)
}

// Ref names a grant by its Key, and its Lease or Owner. All the fields that are set must match one holder.
type Ref struct {
	Key   string
	Lease string
	Owner string
	Token uint64
}

func (r Ref) request(op protocol.Op) protocol.Request {
	return protocol.Request{Op: op, Key: r.Key, Lease: r.Lease, Owner: r.Owner, Token: r.Token}
}

// Unlock ends a grant, and cancels the waits of its lease. It returns [ErrNotHeld], but not where an earlier
// unlock is known to have worked. Without a lease it is not sent twice, since the owner may hold the key anew.
func (c *Client) Unlock(ctx context.Context, ref Ref) (Message, error) {
	answer, err := c.do(ctx, ref.request(protocol.OpUnlock))
	if answer.Reason == protocol.ReasonNotHeld && answer.Ended == protocol.EndedReleased {
		return answer.Message, nil
	}
	return answer.Message, err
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

// Force says which holders to remove from a key: the one with Token, or All.
type Force struct {
	Key   string
	Token uint64
	All   bool
	Note  string // why, for the sidecar's log
}

// ForceUnlock removes holders whatever their leases, and returns the reply that lists them as Holders.
// It returns [ErrNotHeld]. It is not sent twice: after [ErrUnavailable], look at the key again.
func (c *Client) ForceUnlock(ctx context.Context, f Force) (Message, error) {
	answer, err := c.do(ctx, protocol.Request{Op: protocol.OpForceUnlock, Key: f.Key, Token: f.Token, All: f.All, Note: f.Note})
	return answer.Message, err
}
