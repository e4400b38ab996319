package sidecar

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/sidecar/connect"
)

const (
	repeatWarningAfter = 30 * time.Second
	// refusalMemory is how long a refused permission explains the failures that follow it.
	refusalMemory = 15 * time.Second
)

// link follows the connection to NATS: it logs what happens to it, and remembers why it does not work.
type link struct {
	log       *slog.Logger
	fail      func(error)
	connected chan struct{} // closed at the first connection

	mu        sync.Mutex
	wasUp     bool
	down      error
	refusal   error
	refusedAt time.Time
	warnedAt  time.Time
}

func newLink(log *slog.Logger, fail func(error)) *link {
	return &link{log: log, fail: fail, connected: make(chan struct{})}
}

func (l *link) options() []nats.Option {
	return []nats.Option{
		nats.RetryOnFailedConnect(true), nats.NoCallbacksAfterClientClose(),
		nats.ConnectHandler(l.up), nats.ReconnectHandler(l.up),
		nats.DisconnectErrHandler(l.lost), nats.ReconnectErrHandler(l.lost),
		nats.ErrorHandler(l.complaint),
		nats.ClosedHandler(func(nc *nats.Conn) {
			l.fail(fmt.Errorf("NATS closed the connection for good: %w", connect.Explain(nc.LastError())))
		}),
	}
}

func (l *link) up(nc *nats.Conn) {
	server := nc.ConnectedServerName()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down != nil {
		l.log.Info("connected to NATS", "server", server)
	}
	if !l.wasUp {
		close(l.connected)
	}
	l.wasUp, l.down, l.refusal, l.warnedAt = true, nil, nil, time.Time{}
}

// lost stops a sidecar whose very first login is refused. One that has worked keeps trying: the server may be at fault.
func (l *link) lost(_ *nats.Conn, err error) {
	if err == nil {
		err = nats.ErrDisconnected
	}
	err = fmt.Errorf("not connected to NATS: %w", connect.Explain(err))
	l.mu.Lock()
	defer l.mu.Unlock()
	refused := errors.Is(err, connect.ErrRefused)
	if refused && !l.wasUp {
		l.fail(err)
		return
	}
	if refused && !errors.Is(l.down, connect.ErrRefused) {
		l.warnedAt = time.Time{}
	}
	l.down = err
	l.warn("requests are answered unavailable until NATS is reached", err)
}

func (l *link) complaint(_ *nats.Conn, _ *nats.Subscription, err error) {
	err = connect.Explain(err)
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(err, nats.ErrPermissionViolation) {
		l.refusal, l.refusedAt = err, time.Now()
	}
	l.warn("NATS reports an error", err)
}

func (l *link) warn(message string, err error) {
	if time.Since(l.warnedAt) >= repeatWarningAfter {
		l.warnedAt = time.Now()
		l.log.Warn(message, "error", err)
	}
}

// trouble returns why the link is down, or else a permission that was refused lately, or else nil.
func (l *link) trouble() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down == nil && time.Since(l.refusedAt) < refusalMemory {
		return l.refusal
	}
	return l.down
}
