package kvlock

import (
	"context"

	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

// outbox holds the calls to the caller's code, which are made in order, and never under the mutex.
type outbox struct {
	messages []driver.Message
	endings  []rules.Ending
	draining bool
}

func (o *outbox) add(messages ...driver.Message) { o.messages = append(o.messages, messages...) }

func (o *outbox) send(to func(protocol.Reply), reply protocol.Reply) {
	o.add(driver.Message{Send: to, Reply: reply})
}

func (o *outbox) empty() bool { return len(o.messages)+len(o.endings) == 0 && !o.draining }

// release gives up the mutex. First it delivers what is in the outbox, unless another goroutine is doing so.
func (l *Locker) release() {
	if o := &l.outbox; !o.draining && !o.empty() {
		messages, endings := o.messages, o.endings
		*o = outbox{draining: true}
		l.mu.Unlock()
		l.deliver(messages, endings)
		l.mu.Lock()
		if o.draining = false; !o.empty() { // the caller has its own work, which a steady load must not keep it from
			go func() {
				l.mu.Lock()
				l.release()
			}()
		}
	}
	for w := range l.waits {
		if w.holds() {
			close(w.over)
			delete(l.waits, w)
		}
	}
	l.mu.Unlock()
}

func (l *Locker) deliver(messages []driver.Message, endings []rules.Ending) {
	for _, ending := range endings {
		if l.options.OnEnded != nil {
			l.options.OnEnded(ending.How, ending.Held)
		}
	}
	for i := range messages {
		messages[i].Send(messages[i].Reply)
	}
}

// wait is a goroutine that waits for a condition on the Locker's state.
type wait struct {
	holds func() bool
	over  chan struct{}
}

// await returns when holds, which runs under the mutex, is true, or when ctx ends.
func (l *Locker) await(ctx context.Context, holds func() bool) {
	l.mu.Lock()
	if holds() {
		l.mu.Unlock()
		return
	}
	w := &wait{holds: holds, over: make(chan struct{})}
	l.waits[w] = struct{}{}
	l.mu.Unlock()
	select {
	case <-w.over:
	case <-ctx.Done():
		l.mu.Lock()
		delete(l.waits, w)
		l.mu.Unlock()
	}
}
