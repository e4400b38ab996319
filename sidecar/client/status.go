package client

import (
	"context"
	"iter"

	"github.com/natslock/natslock/protocol"
)

// Status returns who holds a key and who waits for it. The answer may be stale: to act only on a free key, lock it.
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
