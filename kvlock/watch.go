package kvlock

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/kvlock/internal/store"
)

const (
	// maxWatchedKeys bounds the keys whose holders are remembered. Of the others, no expiry is told.
	maxWatchedKeys = 50_000
	// forgetFreeAfter is how long a free key is remembered, so that a late hint is known as old.
	forgetFreeAfter = 2 * time.Second
)

// watches turns the hints of all keys into events. An expiry sends no hint, so it keeps a timer for each held key.
type watches struct {
	all  []*scan
	feed *subscription
	keys map[string]*watched
}

func (w *scan) covers(key string) bool { return strings.HasPrefix(key, w.request.Prefix) }

func (ws *watches) cover(key string) bool {
	return slices.ContainsFunc(ws.all, func(w *scan) bool { return w.covers(key) })
}

// watched is a key as the watches were last told of it.
type watched struct {
	record   *rules.Record
	revision uint64
	timer    *time.Timer
}

// startWatch also learns of the locks that are held already, as far as one page goes.
func (l *Locker) startWatch(ctx context.Context, w *scan) error {
	l.mu.Lock()
	if w.answered { // it has been given up
		l.release()
		return ctx.Err()
	}
	l.watches.all = append(l.watches.all, w)
	feed := l.startFeed()
	l.release()
	if <-feed.made; feed.err != nil {
		return feed.err
	}
	_, err := l.readPage(ctx, w.request, func(e entry) bool {
		l.mu.Lock()
		defer l.release()
		if l.watches.cover(e.key) && l.watches.keys[e.key] == nil {
			l.remember(e.key, l.standing(e.record), e.revision)
		}
		return true
	})
	return err
}

func (l *Locker) startFeed() *subscription {
	if l.watches.feed == nil {
		l.watches.feed = l.subscribe(func() (*nats.Subscription, error) { return l.store.FollowAll(l.hints.forWatches) })
	}
	return l.watches.feed
}

func (l *Locker) stopFeed() {
	if l.watches.feed != nil {
		l.unsubscribe(l.watches.feed)
		l.watches.feed = nil
	}
}

func (l *Locker) endWatches(which func(*scan) bool) {
	ws := &l.watches
	if !slices.ContainsFunc(ws.all, which) {
		return
	}
	ws.all = slices.DeleteFunc(ws.all, which)
	l.forgetWatched(func(key string) bool { return !ws.cover(key) })
	if len(ws.all) == 0 {
		l.stopFeed()
	}
}

func (l *Locker) forgetWatched(which func(key string) bool) {
	for key, k := range l.watches.keys {
		if which(key) {
			k.timer.Stop()
			delete(l.watches.keys, key)
		}
	}
}

func (l *Locker) hintWatches(hint store.Hint) {
	record, err := rules.Decode(hint.Value, hint.Revision)
	l.mu.Lock()
	defer l.release()
	if err != nil || !l.watches.cover(hint.Key) {
		return
	}
	before := rules.Before(record, hint.Revision)
	if known := l.watches.keys[hint.Key]; known != nil {
		if known.revision >= hint.Revision {
			return
		}
		before = known.record
		record = record.WithoutToldExpiries(before, known.revision, l.node.Clock.At(now()))
	}
	l.announce(hint.Key, before, record)
	l.remember(hint.Key, record, hint.Revision)
}

func (l *Locker) announce(key string, before, after *rules.Record) {
	for _, event := range rules.Changes(before, after) {
		for _, w := range l.watches.all {
			if event.Key, event.ID = key, w.request.ID; w.answered && w.covers(key) {
				l.outbox.send(w.send, event)
			}
		}
	}
}

// standing returns a record with the leases that have run out ended.
func (l *Locker) standing(record *rules.Record) *rules.Record {
	return &record.At(l.node.Clock.At(now())).Record
}

func (l *Locker) remember(key string, record *rules.Record, revision uint64) {
	ws := &l.watches
	if known := ws.keys[key]; known != nil {
		known.timer.Stop()
	} else if len(ws.keys) >= maxWatchedKeys {
		return
	} else if ws.keys == nil {
		ws.keys = map[string]*watched{}
	}
	at, after := now(), forgetFreeAfter
	if end, held := record.FirstEnd(); held {
		after = l.node.Clock.When(at, end).Sub(at)
	}
	k := &watched{record: record, revision: revision}
	k.timer = time.AfterFunc(after, func() { l.revisit(key, k) })
	ws.keys[key] = k
}

func (l *Locker) revisit(key string, k *watched) {
	l.mu.Lock()
	defer l.release()
	if l.watches.keys[key] != k {
		return
	}
	if _, held := k.record.FirstEnd(); !held {
		delete(l.watches.keys, key)
		return
	}
	record := l.standing(k.record)
	l.announce(key, k.record, record)
	l.remember(key, record, k.revision)
}
