package client

import (
	"context"
	"slices"
	"strings"

	"github.com/natslock/natslock/protocol"
)

func sortedRequests(ctx context.Context, keys []string, opts Options) ([]protocol.Request, error) {
	if len(keys) == 0 {
		return nil, invalid("key", "at least one key is required")
	}
	requests := make([]protocol.Request, len(keys))
	for i, key := range keys {
		var err error
		if requests[i], err = opts.request(ctx, key); err != nil {
			return nil, err
		}
		requests[i].Lease = requests[0].Lease
	}
	slices.SortFunc(requests, func(a, b protocol.Request) int { return strings.Compare(a.Key, b.Key) })
	return slices.CompactFunc(requests, func(a, b protocol.Request) bool { return a.Key == b.Key }), nil
}

func (l *Lock) takeAllOrNone(ctx context.Context, requests []protocol.Request, opts Options) error {
	if err := l.takeAll(ctx, requests, opts); err != nil {
		return l.giveUp(ctx, opts, err)
	}
	return nil
}

func (l *Lock) takeAll(ctx context.Context, requests []protocol.Request, opts Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	queueUntil := now().add(requests[0].Wait.Duration())
	for _, req := range requests {
		req.Wait = waitLeft(req, queueUntil)
		req.Events = req.Events || l.client.onSocket()
		if err := l.take(ctx, req, opts); err != nil {
			if lost := l.Err(); lost != nil {
				return lost
			}
			return err
		}
	}
	return l.Err()
}

func (l *Lock) take(ctx context.Context, req protocol.Request, opts Options) error {
	grant, events, err := l.client.acquire(ctx, req, opts)
	if err != nil {
		return err
	}
	r := newRenewer(l, grant, events, opts)
	l.renewers = append(l.renewers, r)
	return r.start(ctx)
}
