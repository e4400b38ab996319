package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/natslock/natslock/protocol"
)

const (
	pauseAtBytes    = 1 << 20  // of unsent replies: the connection's next request waits
	dropAtBytes     = 64 << 20 // room for the answers to a full sidecar's waiters at once
	keptBufferBytes = 4 << 10
	stallTimeout    = 30 * time.Second // with not one byte read
	stallCheck      = time.Second      // a write does not say when it last made progress
)

// outbox holds a connection's unsent replies, so that whoever sends one never waits for the client.
type outbox struct {
	conn    net.Conn
	stalled func() // called at most once

	mu       sync.Mutex
	progress sync.Cond
	queued   []byte
	spare    []byte
	unsent   int  // queued, or being written; above zero exactly while a writer runs
	closed   bool // replies are discarded
}

func newOutbox(conn net.Conn, stalled func()) *outbox {
	o := &outbox{conn: conn, stalled: sync.OnceFunc(stalled)}
	o.progress.L = &o.mu
	return o
}

func encode(reply protocol.Reply) []byte {
	line, err := reply.MarshalJSON()
	if err != nil {
		return encode(protocol.Request{ID: reply.ID}.ErrorReply(&protocol.Error{Code: protocol.CodeInternal, Message: err.Error()}))
	}
	return line
}

func (o *outbox) send(reply protocol.Reply) { o.sendLine(encode(reply)) }

func (o *outbox) sendLine(line []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.closed:
	case o.unsent > dropAtBytes:
		o.discard()
		go o.stalled()
	default:
		if o.unsent == 0 {
			go o.writeAll()
		}
		o.queued = append(append(o.queued, line...), '\n')
		o.unsent += len(line) + 1
	}
}

func (o *outbox) writeAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.queued) > 0 {
		batch := o.queued
		o.queued, o.spare = o.spare, nil
		o.mu.Unlock()
		err := o.write(batch)
		o.mu.Lock()
		o.wrote(batch, err)
	}
}

func (o *outbox) write(batch []byte) error {
	for progressed := time.Now(); ; {
		_ = o.conn.SetWriteDeadline(time.Now().Add(stallCheck))
		n, err := o.conn.Write(batch)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if n > 0 {
			batch, progressed = batch[n:], time.Now()
		} else if time.Since(progressed) >= stallTimeout {
			o.stalled()
			return err
		}
	}
}

func (o *outbox) wrote(batch []byte, err error) {
	o.unsent -= len(batch)
	if cap(batch) <= keptBufferBytes {
		o.spare = batch[:0]
	}
	if err != nil {
		o.discard()
	}
	o.progress.Broadcast()
}

func (o *outbox) discard() {
	o.closed, o.queued = true, nil
	o.progress.Broadcast()
}

func (o *outbox) awaitRoom() (open bool) { return o.awaitAtMost(pauseAtBytes) }

func (o *outbox) flush() { o.awaitAtMost(0) }

func (o *outbox) awaitAtMost(unsent int) (open bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.unsent > unsent && !o.closed {
		o.progress.Wait()
	}
	return !o.closed
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.discard()
}
