package client

import (
	"context"
	"sync"
	"time"
)

// takers are the calls that are taking a lock. They end before the rest of the client does, since they
// need its link to give back what they have asked for: a request over NATS outlives its requester.
type takers struct {
	life context.Context
	end  context.CancelFunc

	mu   sync.Mutex // orders joining and the end of life
	open sync.WaitGroup
}

func newTakers() *takers {
	t := new(takers)
	t.life, t.end = context.WithCancel(context.Background())
	return t
}

// run calls take with a context that stop ends too.
func (t *takers) run(ctx context.Context, take func(context.Context) error) error {
	if !t.join() {
		return ErrClosed
	}
	defer t.open.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.life, func() { cancel(ErrClosed) })()
	return take(ctx)
}

func (t *takers) join() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return false
	}
	t.open.Add(1)
	return true
}

// stop waits only so long, as it may have been called from a taker's own OnWaiting.
func (t *takers) stop() {
	t.mu.Lock()
	t.end()
	t.mu.Unlock()
	done := make(chan struct{})
	go func() {
		t.open.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(giveBackWithin):
	}
}
