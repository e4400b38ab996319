package kvlock

import (
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/store"
)

const (
	maxPendingHints = 4096
	// pollShare spaces out the reads that make up for dropped hints, to 1,000 a second over all keys.
	pollShare = time.Millisecond
)

// hints are the subscriptions through which the store and the other sidecars wake this one.
type hints struct {
	forKeys, forWatches chan *nats.Msg
	listening           int // keys
}

func newHints() hints {
	return hints{forKeys: make(chan *nats.Msg, maxPendingHints), forWatches: make(chan *nats.Msg, maxPendingHints)}
}

// listen subscribes to a key's hints. That fails only while the store does, and catchUp follows.
func (l *Locker) listen(k *key) {
	if k.hints == nil {
		l.countListening(1)
		k.hints = l.subscribe(func() (*nats.Subscription, error) { return l.store.Follow(k.Key, l.hints.forKeys) })
	}
}

func (l *Locker) stopListening(k *key) {
	if k.hints != nil {
		l.countListening(-1)
		l.unsubscribe(k.hints)
		k.hints = nil
	}
}

func (l *Locker) countListening(change int) {
	l.hints.listening += change
	l.node.Poll = time.Duration(l.hints.listening) * pollShare
}

// catchUp subscribes anew, as the subjects may have changed, and reads the keys again whose hints may have been missed.
func (l *Locker) catchUp() {
	for _, k := range l.keys.byName {
		l.stopListening(k)
		k.Recheck()
		l.step(k)
	}
	if l.watches.feed != nil {
		l.forgetWatched(func(string) bool { return true }) // or a renewal that was missed would be told as an expiry
		l.stopFeed()
		l.startFeed()
	}
}

func (l *Locker) sendYield(k *key, yield *driver.Yield) {
	message, _ := json.Marshal(yield) // it holds only strings and numbers
	l.runErrand(func() { l.store.Signal(k.Key, message) })
}

func (l *Locker) runHints() {
	for {
		select {
		case msg := <-l.hints.forKeys:
			if hint, ok := store.ReadHint(msg); ok {
				l.hintKey(hint)
			}
		case msg := <-l.hints.forWatches:
			if hint, ok := store.ReadHint(msg); ok && hint.Revision != 0 {
				l.hintWatches(hint)
			}
		case <-l.life.Done():
			return
		}
	}
}

func (l *Locker) hintKey(hint store.Hint) {
	l.mu.Lock()
	defer l.release()
	k := l.keys.byName[hint.Key]
	if k == nil {
		return
	}
	var yield driver.Yield
	switch {
	case hint.Unsynced:
		k.Rumour(hint.Revision)
	case hint.Revision != 0:
		k.Hint(hint.Revision, hint.Value)
	case json.Unmarshal(hint.Value, &yield) == nil:
		k.Yield(now(), yield)
	}
	l.step(k)
}
