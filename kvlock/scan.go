package kvlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

const (
	maxOpenScans = 256
	scanWithin   = protocol.AnswerWithin - time.Second

	// A page ends, however short, when it has read this many records, or for this long.
	maxScanned  = 2000
	maxScanTime = 500 * time.Millisecond
	readsAtOnce = 16
)

// scans bounds the requests that go through the bucket's keys.
type scans struct {
	open int
	turn chan struct{} // one at a time, since the names of a large bucket take much memory
}

func newScans() scans { return scans{turn: make(chan struct{}, 1)} }

// scan is a list or a watch.
type scan struct {
	session  *Session
	request  protocol.Request
	send     func(protocol.Reply)
	answered bool // no event goes ahead of the answer
}

// entry is a key's record, as a scan has read it.
type entry struct {
	key      string
	record   *rules.Record // nil if it cannot be read
	revision uint64
	bytes    int
}

// startScan serves a list or a watch, on a goroutine of its own.
func (l *Locker) startScan(s *scan) (withdraw func()) {
	if l.scans.open == maxOpenScans {
		message := fmt.Sprintf("%d list or watch requests are being served; try later", maxOpenScans)
		l.outbox.send(s.send, s.request.ErrorReply(&protocol.Error{Code: protocol.CodeOverloaded, Message: message}))
		return func() {}
	}
	l.scans.open++
	ctx, cancel := context.WithTimeout(l.life, scanWithin)
	// The answer does not wait for the goroutine, whose calls to the connection may block past ctx.
	context.AfterFunc(ctx, func() { l.answerScan(s, protocol.Reply{}, ctx.Err()) })
	l.background.Go(func() {
		defer cancel()
		reply, err := l.runScan(ctx, s)
		l.answerScan(s, reply, err)
	})
	return cancel
}

func (l *Locker) runScan(ctx context.Context, s *scan) (protocol.Reply, error) {
	if err := l.WaitReady(ctx); err != nil {
		return protocol.Reply{}, err
	}
	if s.request.Op == protocol.OpWatch {
		return protocol.Reply{}, l.startWatch(ctx, s)
	}
	return l.list(ctx, s.request)
}

func (l *Locker) answerScan(s *scan, reply protocol.Reply, err error) {
	l.mu.Lock()
	defer l.release()
	if s.answered {
		return
	}
	s.answered = true
	l.scans.open--
	if reply.ID, reply.Result = s.request.ID, protocol.ResultSuccess; err != nil {
		reply = s.request.ErrorReply(unavailable("the store did not answer: " + cmp.Or(l.health.err, err).Error()))
	}
	l.outbox.send(s.send, reply)
	if err != nil || s.session.ended {
		l.endWatches(func(w *scan) bool { return w == s })
	}
}

// readPage visits one page of the records that a request's prefix and after select, and returns where it stopped if there are more.
func (l *Locker) readPage(ctx context.Context, request protocol.Request, visit func(entry) (more bool)) (next string, err error) {
	select {
	case l.scans.turn <- struct{}{}:
		defer func() { <-l.scans.turn }()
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
