package client

import (
	"context"

	"github.com/natslock/natslock/protocol"
)

// Watch sends the granted and ended events of the keys with a prefix, from its return until ctx ends or
// the client is closed; then it closes the channel. It is best effort: it misses what happens while
// the sidecar restarts, or while the reader is far behind. Over NATS it returns [ErrInvalid].
func (c *Client) Watch(ctx context.Context, prefix string) (<-chan Message, error) {
	if !c.onSocket() {
		return nil, invalid("op", "watch works only on a sidecar's socket, not over NATS")
	}
	if c.ctx.Err() != nil {
		return nil, ErrClosed
	}
	own, err := Dial(ctx, c.socket) // only closing its connection ends a watch
	if err != nil {
		return nil, err
	}
	req := protocol.Request{Op: protocol.OpWatch, Prefix: prefix}
	first := own.newCall(req, nil)
	if _, err := first.run(ctx); err != nil {
		_ = own.Close()
		return nil, err
	}
	events := make(chan Message)
	go func() {
		defer close(events)
		defer own.Close()
		defer context.AfterFunc(c.ctx, func() { _ = own.Close() })()
		for call := first; call.forward(ctx, events); {
			call = own.newCall(req, nil)
			call.retryEvery = maxPause
			if _, err := call.run(ctx); err != nil {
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
		case <-x.client.ctx.Done():
			return false
		}
	}
}
