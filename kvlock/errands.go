package kvlock

import "github.com/nats-io/nats.go"

// errands are calls to the connection, which are made in order, and never under the mutex: while it dials a silent
// server, each blocks for seconds. Keys and their finished I/O make them, so those bound the queue.
type errands struct {
	queue   []func()
	running bool
}

func (l *Locker) runErrand(errand func()) {
	l.errands.queue = append(l.errands.queue, errand)
	if !l.errands.running {
		l.errands.running = true
		go func() {
			for some := l.takeErrands(); len(some) > 0; some = l.takeErrands() {
				for _, errand := range some {
					errand()
				}
			}
		}()
	}
}

func (l *Locker) takeErrands() []func() {
	l.mu.Lock()
	defer l.release()
	some := l.errands.queue
	l.errands = errands{running: len(some) > 0}
	return some
}

// subscription is one that an errand makes. The other fields are set once made is closed.
type subscription struct {
	made chan struct{}
	sub  *nats.Subscription
	err  error
}

func (l *Locker) subscribe(follow func() (*nats.Subscription, error)) *subscription {
	s := &subscription{made: make(chan struct{})}
	l.runErrand(func() {
		defer close(s.made)
		s.sub, s.err = follow()
	})
	return s
}

func (l *Locker) unsubscribe(s *subscription) {
	l.runErrand(func() {
		if s.err == nil {
			_ = s.sub.Unsubscribe() // it fails only on a closed connection
		}
	})
}
