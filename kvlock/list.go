package kvlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

const (
	maxOpenScans = 256
	scanWithin   = protocol.AnswerWithin - time.Second

	// A page ends, however short, when it has read this many records or for this long, or holds this many bytes.
	maxScanned   = 2000
	maxScanTime  = 500 * time.Millisecond
	maxPageBytes = 512 << 10
	readsAtOnce  = 16
)

// lists bounds the requests that go through the bucket's keys.
type lists struct {
	open int
	turn chan struct{} // one at a time, since the names of a large bucket take much memory
}

func newLists() lists { return lists{turn: make(chan struct{}, 1)} }

// entry is a key's record, as a scan has read it.
type entry struct {
	key      string
	record   *rules.Record // nil if it cannot be read
	revision uint64
	bytes    int
}

// startScan serves a list or a watch, on a goroutine of its own.
func (l *Locker) startScan(s *Session, request protocol.Request, send func(protocol.Reply)) (withdraw func()) {
	if l.lists.open == maxOpenScans {
		message := fmt.Sprintf("%d list or watch requests are being served; try later", maxOpenScans)
		l.outbox.send(send, request.ErrorReply(&protocol.Error{Code: protocol.CodeOverloaded, Message: message}))
		return func() {}
	}
	l.lists.open++
	ctx, cancel := context.WithTimeout(l.life, scanWithin)
	l.background.Go(func() {
		defer cancel()
		var reply protocol.Reply
		var w *watch
		err := l.WaitReady(ctx)
		if err == nil && request.Op == protocol.OpList {
			reply, err = l.list(ctx, request)
		} else if err == nil {
			w = &watch{session: s, request: request, send: send}
			err = l.startWatch(ctx, w)
		}
		l.finishScan(request, reply, err, send, w)
	})
	return cancel
}

func (l *Locker) finishScan(request protocol.Request, reply protocol.Reply, err error, send func(protocol.Reply), w *watch) {
	l.mu.Lock()
	defer l.release()
	l.lists.open--
	if reply.ID, reply.Result = request.ID, protocol.ResultSuccess; err != nil {
		reply = request.ErrorReply(unavailable("the store did not answer: " + err.Error()))
	}
	l.outbox.send(send, reply)
	if w != nil {
		w.answered = true
		l.endWatches(func(other *watch) bool { return other == w && (err != nil || w.session.ended) })
	}
}

func (l *Locker) list(ctx context.Context, request protocol.Request) (page protocol.Reply, err error) {
	page.Locks = []protocol.Status{}
	bytes, at := 0, l.serverTime()
	page.Next, err = l.scan(ctx, request, func(e entry) (more bool) {
		status := e.record.At(at).Status(e.key)
		if isListed(status, request.Owner) {
			page.Locks, bytes = append(page.Locks, status), bytes+e.bytes
		}
		return len(page.Locks) < cmp.Or(request.Limit, protocol.DefaultListLimit) && bytes < maxPageBytes
	})
	return page, err
}

func isListed(status protocol.Status, owner string) bool {
	if owner != "" {
		return slices.ContainsFunc(status.Holders, func(h protocol.Holder) bool { return h.Owner == owner })
	}
	return len(status.Holders) > 0 || status.WaiterCount > 0
}

func (l *Locker) serverTime() clock.Interval {
	l.mu.Lock()
	defer l.release()
	return l.node.Clock.At(now())
}

// scan visits one page of the records that a request's prefix and after select, and returns where it stopped if there are more.
func (l *Locker) scan(ctx context.Context, request protocol.Request, visit func(entry) (more bool)) (next string, err error) {
	select {
	case l.lists.turn <- struct{}{}:
		defer func() { <-l.lists.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	keys, err := l.store.Keys(ctx, func(key string) bool { return key > request.After && strings.HasPrefix(key, request.Prefix) })
	if err != nil {
		return "", err
	}
	began, scanned := now(), 0
	for some := range slices.Chunk(keys, readsAtOnce) {
		entries, err := l.readAll(ctx, some)
		if err != nil {
			return "", err
		}
		late := now().Sub(began) > maxScanTime
		for i, e := range entries {
			scanned++
			enough := e.record != nil && !visit(e) || scanned == maxScanned || late && i == len(entries)-1
			if enough && scanned < len(keys) {
				return e.key, nil
			}
		}
	}
	return "", nil
}

func (l *Locker) readAll(ctx context.Context, keys []string) ([]entry, error) {
	entries, errs := make([]entry, len(keys)), make([]error, len(keys))
	var reads sync.WaitGroup
	for i, key := range keys {
		reads.Go(func() { entries[i], errs[i] = l.read(ctx, key) })
	}
	reads.Wait()
	return entries, cmp.Or(errs...)
}

func (l *Locker) read(ctx context.Context, key string) (entry, error) {
	value, revision, err := l.store.Read(ctx, key)
	if err != nil {
		return entry{}, err
	}
	record, unreadable := rules.Decode(value, revision)
	if unreadable != nil {
		l.log.Warn("a record that cannot be read is left out of a list", "key", key, "error", unreadable)
	}
	return entry{key: key, record: record, revision: revision, bytes: len(value)}, nil
}
