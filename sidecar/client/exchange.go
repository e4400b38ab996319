package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/natslock/natslock/internal/monotonic"
	"github.com/natslock/natslock/protocol"
)

// maxOpenFlights bounds the copies of one request whose answers are still listened for.
const maxOpenFlights = 16

var errSilence = errors.New("nothing came in time")

// exchange is the flights of one request, and the mailbox that they share. One goroutine uses it at a time.
type exchange struct {
	client  *Client
	box     mailbox
	flights []*flight
}

func (c *Client) newExchange() *exchange {
	return &exchange{client: c, box: mailbox{news: make(chan struct{}, 1)}}
}

func (x *exchange) send(ctx context.Context, req protocol.Request) (*flight, error) {
	if err := x.interrupted(ctx); err != nil {
		return nil, err
	}
	if len(x.flights) == maxOpenFlights {
		x.drop(x.flights[1]) // the first has the best place in the queue
	}
	f := &flight{req: req, sentAt: now(), box: &x.box}
	if err := x.client.link.send(ctx, f); err != nil {
		return nil, err
	}
	x.flights = append(x.flights, f)
	return f, nil
}

// next returns the next delivery, or errSilence once until has passed.
func (x *exchange) next(ctx context.Context, until instant) (delivery, error) {
	for {
		if d, ok := x.box.take(); ok {
			return d, nil
		}
		if err := x.interrupted(ctx); err != nil {
			return delivery{}, err
		}
		left := until.left()
		if left <= 0 {
			return delivery{}, errSilence
		}
		x.sleep(ctx, min(left, monotonic.MaxSleep))
	}
}

// sleep ends early when there is news.
func (x *exchange) sleep(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-x.box.news:
	case <-timer.C:
	case <-ctx.Done():
	case <-x.client.life.Done():
	}
}

func (x *exchange) interrupted(ctx context.Context) error {
	if x.client.life.Err() != nil {
		return ErrClosed
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	return nil
}

func (x *exchange) isOpen(f *flight) bool { return slices.Contains(x.flights, f) }

func (x *exchange) drop(f *flight) {
	if i := slices.Index(x.flights, f); i >= 0 {
		f.forget()
		x.flights = slices.Delete(x.flights, i, i+1)
	}
}

func (x *exchange) close() {
	for _, f := range x.flights {
		f.forget()
	}
	x.flights = nil
}
