package client

import (
	"context"
	"sync"
	"time"
)

// pendingLocks tracks the calls that are taking a lock. Close stops them before it closes the transport, because they
// need it to withdraw their requests: over NATS, a request stays queued after its sender has gone.
type pendingLocks struct {
	ctx context.Context
	end context.CancelFunc

	mu   sync.Mutex // keeps a call from joining once stop has begun to wait
	open sync.WaitGroup
}

func newPendingLocks() *pendingLocks {
	p := new(pendingLocks)
	p.ctx, p.end = context.WithCancel(context.Background())
	return p
}

// run calls take with a context that also ends when stop is called.
func (p *pendingLocks) run(ctx context.Context, take func(context.Context) error) error {
	if !p.join() {
		return ErrClosed
	}
	defer p.open.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.ctx, func() { cancel(ErrClosed) })()
	return take(ctx)
}

func (p *pendingLocks) join() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.open.Add(1)
	return true
}

// stop ends the calls and waits for them. The wait is bounded, because one of them may have called Close from OnWaiting.
func (p *pendingLocks) stop() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	done := make(chan struct{})
	go func() {
		p.open.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(cleanupTimeout):
	}
}
