package client

import (
	"context"
	"sync"

	"github.com/natslock/natslock/protocol"
)

// maxUnreadEvents bounds the events that wait for a slow caller. Later ones are dropped; replies never are.
const maxUnreadEvents = 4096

// link carries requests to a sidecar, and what comes back to each flight's mailbox.
type link interface {
	send(ctx context.Context, f *flight) error
	close()
}

// flight is one sending of a request.
type flight struct {
	req    protocol.Request
	sentAt instant
	box    *mailbox
	forget func() // set by the link; ends the deliveries
}

// delivery is a message for a flight, or the news that none will come.
type delivery struct {
	Message
	err    error
	flight *flight
}

// validUntil is the end of the lease that d reports. It counts from the sending, since the reply may have
// been delayed; after a long wait the sidecar's clock may have run fast, so the present bounds it too.
func (d delivery) validUntil() instant {
	return min(d.flight.sentAt.add(d.Waited.Duration()), now()).add(d.Remaining.Duration())
}

// mailbox is a queue whose writer never waits, so that no caller holds up another.
type mailbox struct {
	mu    sync.Mutex
	queue []delivery
	news  chan struct{}
}

func (b *mailbox) put(d delivery) {
	b.mu.Lock()
	if d.Event == "" || len(b.queue) < maxUnreadEvents {
		b.queue = append(b.queue, d)
	}
	b.mu.Unlock()
	select {
	case b.news <- struct{}{}:
	default:
	}
}

func (b *mailbox) take() (delivery, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		return delivery{}, false
	}
	d := b.queue[0]
	b.queue = b.queue[1:]
	return d, true
}

// router finds the flight that a message belongs to.
type router struct {
	mu      sync.Mutex
	lastID  uint64
	flights map[uint64]*flight
}

func (r *router) add(f *flight) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flights == nil {
		r.flights = map[uint64]*flight{}
	}
	r.lastID++
	r.flights[r.lastID] = f
	return r.lastID
}

func (r *router) remove(id uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.flights, id)
}

func (r *router) deliver(id uint64, d delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d.flight = r.flights[id]; d.flight != nil {
		d.flight.box.put(d)
	}
}

func (r *router) failAll(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.flights {
		f.box.put(delivery{err: err, flight: f})
	}
	clear(r.flights)
}
