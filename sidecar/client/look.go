package client

import (
	"context"
	"iter"

	"github.com/natslock/natslock/protocol"
)

// Status returns who holds a key and who waits for it. It is for looking, not for deciding.
func (c *Client) Status(ctx context.Context, key string) (protocol.Status, error) {
	m, err := c.do(ctx, protocol.Request{Op: protocol.OpStatus, Key: key})
	if err != nil {
		return protocol.Status{}, err
	}
	return protocol.Status{Key: m.Key, Holders: m.Holders, Waiters: m.Waiters, WaiterCount: m.WaiterCount}, nil
}

// Filter narrows a list. The zero value lists every lock.
type Filter struct {
	Prefix   string // only keys that begin with it
	Owner    string // only locks that it holds
	After    string // only keys that sort after it
	PageSize int    // how many locks to ask for at a time; zero is 100
}

// List yields the locks in key order, asking for page after page. An error is the last thing that it yields.
func (c *Client) List(ctx context.Context, f Filter) iter.Seq2[protocol.Status, error] {
	return func(yield func(protocol.Status, error) bool) {
		req := protocol.Request{Op: protocol.OpList, Prefix: f.Prefix, Owner: f.Owner, After: f.After, Limit: f.PageSize}
		for more := true; more; {
			page, err := c.do(ctx, req)
			if err != nil {
				yield(protocol.Status{}, err)
				return
			}
			for _, lock := range page.Locks {
				if !yield(lock, nil) {
					return
				}
			}
			req.After, more = page.Next, page.Next != ""
		}
	}
}

// Watch sends the granted and ended events of the keys with a prefix, from its return until ctx ends or
// the client is closed; then it closes the channel. It is best effort: it misses what happens while
// the sidecar restarts, or while the reader is far behind. Over NATS it returns [ErrInvalid].
func (c *Client) Watch(ctx context.Context, prefix string) (<-chan Message, error) {
	if !c.onSocket() {
		return nil, invalid("op", "watch works only on a sidecar's socket, not over NATS")
	}
	if c.life.Err() != nil {
		return nil, ErrClosed
	}
	own, err := Dial(ctx, c.socket) // only closing its connection ends a watch
	if err != nil {
		return nil, err
	}
	req := protocol.Request{Op: protocol.OpWatch, Prefix: prefix}
	first := own.pursue(req, nil)
	if _, err := first.run(ctx); err != nil {
		_ = own.Close()
		return nil, err
	}
	events := make(chan Message)
	go func() {
		defer close(events)
		defer own.Close()
		defer context.AfterFunc(c.life, func() { _ = own.Close() })()
		for p := first; p.forward(ctx, events); {
			p = own.pursue(req, nil)
			p.urgency = maxPause
			if _, err := p.run(ctx); err != nil {
				return
			}
		}
	}()
	return events, nil
}

// forward passes events on, and returns true if it was the connection or the sidecar that ended the watch.
func (x *exchange) forward(ctx context.Context, events chan<- Message) bool {
	for {
		d, err := x.next(ctx, never)
		if err != nil || d.Event == "" {
			return err == nil
		}
		select {
		case events <- d.Message:
		case <-ctx.Done():
			return false
		case <-x.client.life.Done():
			return false
		}
	}
}
