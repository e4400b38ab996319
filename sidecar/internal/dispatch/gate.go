package dispatch

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/natslock/natslock/protocol"
)

// maxReplyDelay bounds the wait at a closed gate, for a sidecar that loses its connection just as it starts.
const maxReplyDelay = 2 * time.Second

var errStillChecking = errors.New("the sidecar has just started, and is still checking that no other bucket answers its subjects")

// gate delays the replies of a sidecar that has opened its bucket, until it knows whether it may grant locks from it.
// Delaying replies, and not requests, leaves all waiting and ordering to the locker.
type gate struct {
	open atomic.Bool

	mu      sync.Mutex
	delayed []func(refusal error) // in order
	timeout *time.Timer
}

// delay keeps deliver for later. It calls it at once if the gate is open, or for an error that would overtake no other reply.
func (g *gate) delay(reply protocol.Reply, deliver func(refusal error)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open.Load() || reply.Error != nil && len(g.delayed) == 0 {
		deliver(nil)
		return
	}
	if len(g.delayed) == 0 {
		g.timeout = time.AfterFunc(maxReplyDelay, g.refuseDelayed)
	}
	g.delayed = append(g.delayed, deliver)
}

func (g *gate) refuseDelayed() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deliverAll(errStillChecking)
}

func (g *gate) openForGood() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deliverAll(nil)
	g.open.Store(true)
}

func (g *gate) deliverAll(refusal error) {
	if g.timeout != nil {
		g.timeout.Stop()
	}
	for _, deliver := range g.delayed {
		deliver(refusal)
	}
	g.delayed = nil
}
