package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/natslock/natslock/protocol"
)

const (
	maxUnwrittenLines = 1024
	maxReplyBytes     = 256 << 20 // far above a full page of list
)

// socketLink keeps one connection to a sidecar, and makes another when it is needed.
type socketLink struct {
	path string

	mu     sync.Mutex
	conn   *socketConn
	closed bool
}

func (l *socketLink) send(ctx context.Context, f *flight) error {
	conn, err := l.connected(ctx)
	if err != nil {
		return err
	}
	return conn.send(ctx, f)
}

// connected may dial under the mutex: on a Unix socket that succeeds or fails at once.
func (l *socketLink) connected(ctx context.Context) (*socketConn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, ErrClosed
	}
	if l.conn != nil && l.conn.life.Err() == nil {
		return l.conn, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", l.path)
	if err != nil {
		return nil, cmp.Or[error](contextError(ctx), unsentError{unavailable("%w", err)})
	}
	l.conn = newSocketConn(conn)
	return l.conn, nil
}

func (l *socketLink) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.conn != nil {
		l.conn.fail(ErrClosed)
	}
}

// socketConn is never closed for being slow, since a close unlocks the bound locks.
type socketConn struct {
	conn   net.Conn
	router router
	lines  chan []byte
	life   context.Context
	end    context.CancelCauseFunc
}

func newSocketConn(conn net.Conn) *socketConn {
	c := &socketConn{conn: conn, lines: make(chan []byte, maxUnwrittenLines)}
	c.life, c.end = context.WithCancelCause(context.Background())
	go c.write()
	go func() { c.fail(c.read()) }()
	return c
}

func (c *socketConn) send(ctx context.Context, f *flight) error {
	id, req := c.router.add(f), f.req
	f.forget = func() { c.router.remove(id) }
	req.ID = strconv.AppendUint(nil, id, 10)
	line, err := json.Marshal(req)
	if err == nil {
		err = c.enqueue(ctx, append(line, '\n'))
	}
	if err != nil {
		f.forget()
	}
	return err
}

func (c *socketConn) enqueue(ctx context.Context, line []byte) error {
	if c.life.Err() != nil { // fail may have run before the flight was added
		return unsentError{context.Cause(c.life)}
	}
	select {
	case c.lines <- line:
		return nil
	default:
	}
	select {
	case c.lines <- line:
		return nil
	case <-c.life.Done():
		return unsentError{context.Cause(c.life)}
	case <-ctx.Done():
		return contextError(ctx)
	case <-time.After(protocol.AnswerWithin):
		return unsentError{unavailable("the sidecar has stopped reading from its socket")}
	}
}

// write leaves a broken connection to read, which may still have replies to deliver.
func (c *socketConn) write() {
	out := bufio.NewWriter(c.conn)
	for {
		select {
		case line := <-c.lines:
			_, _ = out.Write(line)
			if len(c.lines) == 0 {
				_ = out.Flush()
			}
		case <-c.life.Done():
			return
		}
	}
}

func (c *socketConn) read() error {
	var lastWords error // an error without an id says why the sidecar is about to hang up
	in := bufio.NewScanner(c.conn)
	in.Buffer(nil, maxReplyBytes)
	for in.Scan() {
		m, err := decode(bytes.Clone(in.Bytes()))
		if err != nil {
			return cmp.Or(lastWords, err)
		}
		if id, err := strconv.ParseUint(string(m.ID), 10, 64); err == nil {
			c.router.deliver(id, delivery{Message: m})
		} else {
			lastWords = m.Err()
		}
	}
	return cmp.Or(lastWords, unavailable("the connection to the sidecar ended: %w", cmp.Or(in.Err(), io.EOF)))
}

func (c *socketConn) fail(err error) {
	c.end(err)
	_ = c.conn.Close()
	c.router.failAll(context.Cause(c.life))
}

func decode(raw []byte) (Message, error) {
	m := Message{Raw: raw}
	if json.Unmarshal(raw, &m.Reply) != nil || m.Result == "" && m.Event == "" {
		return Message{}, unavailable("%.60q is not a natslock reply", raw)
	}
	return m, nil
}
