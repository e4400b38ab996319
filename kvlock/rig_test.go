package kvlock_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/internal/loop"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
	"github.com/natslock/natslock/test/testkit"
)

func TestMain(m *testing.M) {
	testkit.RunAtOnce(16)
	// A server that has shut down ends some of its goroutines late, so only ours are counted.
	goleak.VerifyTestMain(m, append(testkit.ServerLeaks, goleak.IgnoreAnyFunction("github.com/nats-io/nats-server/v2/server.(*Server).startGoRoutine.func1"))...)
}

const (
	stream   = "KV_locks"
	patience = time.Minute
	long     = protocol.Millis(600_000)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// locker is a Locker in a test, with its log.
type locker struct {
	*kvlock.Locker
	t  *testing.T
	nc *nats.Conn

	mu  sync.Mutex
	log bytes.Buffer
}

func start(t *testing.T, nc *nats.Conn, options kvlock.Options) *locker {
	t.Helper()
	l := &locker{t: t, nc: nc}
	options.Logger = slog.New(slog.NewTextHandler(l, nil))
	l.Locker = must(kvlock.Start(nc, options))
	t.Cleanup(l.Close)
	return l
}

func open(t *testing.T, nc *nats.Conn, options kvlock.Options) *locker {
	t.Helper()
	l := start(t, nc, options)
	if err := l.ready(); err != nil {
		t.Fatal(err)
	}
	return l
}

// pair returns two lockers on one new server.
func pair(t *testing.T) (a, b *locker, server *natstest.Server) {
	t.Helper()
	t.Parallel()
	return pairAlone(t)
}

// pairAlone is pair for a test that runs by itself, since one of its requests computes for much of the time that it may take.
func pairAlone(t *testing.T) (a, b *locker, server *natstest.Server) {
	t.Helper()
	server = natstest.Start(t)
	return open(t, server.Connect(), kvlock.Options{Name: "a"}), open(t, server.Connect(), kvlock.Options{Name: "b"}), server
}

// lockContested takes a key that another sidecar has just used, so that its writes are not batched. A test of a lost
// answer needs that: on a busy machine a batch is given as long as its request, which leaves no time for the retry.
func (l *locker) lockContested(other *locker, key, owner string) {
	l.t.Helper()
	other.must(lock(key, "earlier"))
	other.must(unlock(key, "earlier"))
	l.must(lock(key, owner))
	equal(l.t, "the key is contested", l.Stats().Conflicts > 0, true)
}

func (l *locker) ready() error {
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	defer cancel()
	return l.WaitReady(ctx)
}

func (l *locker) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Write(line)
}

func (l *locker) logged(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.log.String(), text)
}

func (l *locker) js() jetstream.JetStream { return must(jetstream.New(l.nc)) }

func (l *locker) do(request protocol.Request) protocol.Reply {
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	defer cancel()
	return l.Do(ctx, request)
}

// must sends a request that has to succeed.
func (l *locker) must(request protocol.Request) protocol.Reply {
	l.t.Helper()
	return succeeded(l.t, l.do(request))
}

func (l *locker) status(key string) protocol.Reply {
	l.t.Helper()
	return l.must(protocol.Request{Op: protocol.OpStatus, Key: key})
}

func (l *locker) awaitWaiters(key string, count int) {
	l.t.Helper()
	natstest.WaitFor(l.t, "the waiters to be listed", func() bool { return l.status(key).WaiterCount == count })
}

// keepPlace runs join, which sends requests, so that they are sure to go after those of the call before, and before
// those of the next. Order is promised only for requests that are 50 ms apart, beyond what a locker does not know of
// the server's time. A fast machine queues hundreds in less, and a busy one gives a new locker a coarse time.
func (l *locker) keepPlace(join func()) {
	l.t.Helper()
	estimate := l.ServerClock() // a later one is only narrower
	outwait := func(gap time.Duration) {
		until := estimate.At(loop.Now()).Late.Add(gap)
		natstest.WaitFor(l.t, "the server's time to pass", func() bool { return l.ServerClock().At(loop.Now()).Early > until })
	}
	outwait(0)
	join()
	outwait(50 * time.Millisecond)
}

// client is a session whose messages are kept.
type client struct {
	*kvlock.Session
	t *testing.T
}

func (l *locker) connect() client { return client{l.NewSession(kvlock.SessionOptions{PID: 42}), l.t} }

type messages struct {
	t  *testing.T
	ch chan protocol.Reply
}

func (c client) send(request protocol.Request) messages {
	m := messages{c.t, make(chan protocol.Reply, 64)}
	c.Submit(request, func(reply protocol.Reply) { m.ch <- reply })
	return m
}

func (m messages) next() protocol.Reply {
	m.t.Helper()
	select {
	case reply := <-m.ch:
		return reply
	case <-time.After(patience):
		m.t.Fatal("no message came")
		return protocol.Reply{}
	}
}

func lock(key, owner string) protocol.Request {
	return protocol.Request{Op: protocol.OpLock, Key: key, Owner: owner, TTL: long}
}

func queue(key, owner string) protocol.Request {
	request := lock(key, owner)
	request.Wait = long
	return request
}

func unlock(key, owner string) protocol.Request {
	return protocol.Request{Op: protocol.OpUnlock, Key: key, Owner: owner}
}

func succeeded(t *testing.T, reply protocol.Reply) protocol.Reply {
	t.Helper()
	if reply.Result != protocol.ResultSuccess {
		t.Fatalf("got %s, want success", must(reply.MarshalJSON()))
	}
	return reply
}

func failed(t *testing.T, reply protocol.Reply, code protocol.Code, text string) {
	t.Helper()
	if reply.Error == nil || reply.Error.Code != code || !strings.Contains(reply.Error.Message, text) {
		t.Fatalf("got %s, want the error %s with %q", must(reply.MarshalJSON()), code, text)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// isUnusable checks for a refusal of the store that has each of the texts.
func isUnusable(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !errors.Is(err, kvlock.ErrUnusable) || !strings.Contains(err.Error(), text) {
			t.Fatalf("got %v, want ErrUnusable with %q", err, text)
		}
	}
}
