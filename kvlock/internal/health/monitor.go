// Package health opens the bucket, and then keeps asking the server for the bucket's settings and the time.
// It knows whether the store can be used, and says when hints may have been missed.
package health

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/loop"
	"github.com/natslock/natslock/kvlock/internal/store"
)

const (
	checkEvery      = 2 * time.Second
	checkAgainAfter = 250 * time.Millisecond // after a failure
	createWithin    = 5 * time.Second
)

var errNoAnswerYet = errors.New("the store has not answered yet")

// Config is what a monitor works with.
type Config struct {
	Conn     *nats.Conn
	Store    *store.Store
	Replicas int // of a bucket that must be created
	Loop     *loop.Loop
	Log      *slog.Logger

	KeepChecking bool // also if the bucket is unusable before it was ever open

	// CatchUp is called when the bucket has been opened, and whenever hints may have been missed since.
	CatchUp func(store.Info)
}

// Monitor is safe for concurrent use.
type Monitor struct {
	config  Config
	life    context.Context
	settled chan struct{} // closed once the bucket is open, or is known to be unusable
	settle  func()

	mu    sync.Mutex
	state state // only Run changes it
	probe *probe
}

// state is what the checks have found.
type state struct {
	info   store.Info // from the last check that worked
	opened bool
	err    error // of the last check
}

// New returns a monitor that works, once Run is called, until life ends.
func New(life context.Context, config Config) *Monitor {
	settled := make(chan struct{})
	return &Monitor{config: config, life: life, settled: settled, settle: sync.OnceFunc(func() { close(settled) })}
}

func (m *Monitor) current() state {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

// Info returns the bucket as the server last described it.
func (m *Monitor) Info() store.Info { return m.current().info }

// Err returns why the last check failed, or nil.
func (m *Monitor) Err() error { return m.current().err }

// WaitReady returns nil once the bucket is open. Otherwise it returns why it is not, when ctx ends or once it has been found unusable.
func (m *Monitor) WaitReady(ctx context.Context) error {
	select {
	case <-m.settled:
	case <-m.life.Done():
	case <-ctx.Done():
	}
	switch s := m.current(); {
	case s.opened:
		return nil
	case m.life.Err() != nil && !errors.Is(s.err, store.ErrUnusable):
		return context.Cause(m.life)
	default:
		return cmp.Or(s.err, errNoAnswerYet)
	}
}

// Run checks the bucket until the monitor's life ends.
func (m *Monitor) Run() {
	connected := m.config.Conn.StatusChanged(nats.CONNECTED)
	defer m.config.Conn.RemoveStatusListener(connected)
	for {
		err := m.checkOrPrepare()
		if m.life.Err() != nil {
			return
		}
		pause, wantsTime, wantsSize := checkEvery, m.config.Loop.WantsTime(), m.config.Store.WantsRefresh()
		if err != nil {
			if hopeless := m.failed(err); hopeless {
				return
			}
			pause, wantsTime, wantsSize = checkAgainAfter, nil, nil
			if errors.Is(err, store.ErrUnusable) && !m.current().opened {
				pause = checkEvery // it takes an operator
			}
		}
		select {
		case <-time.After(pause):
		case <-wantsTime:
		case <-wantsSize:
		case <-connected:
			m.config.CatchUp(m.Info())
		case <-m.life.Done():
			return
		}
	}
}

func (m *Monitor) checkOrPrepare() error {
	err := m.check()
	switch {
	case errors.Is(err, store.ErrNoBucket):
		err = m.create()
	case errors.Is(err, store.ErrOldFormat):
		err = m.migrate()
	default:
		return err
	}
	if err != nil {
		return err
	}
	return m.check()
}

func (m *Monitor) create() error {
	ctx, cancel := context.WithTimeout(m.life, createWithin)
	defer cancel()
	return m.config.Store.Create(ctx, m.config.Replicas)
}

func (m *Monitor) migrate() error {
	if m.Err() == nil { // a large bucket takes a while, and requests should say why they wait
		m.failed(store.ErrOldFormat)
	}
	return m.config.Store.Migrate(m.life)
}

func (m *Monitor) check() error {
	info, sent, received, err := m.ask()
	// A first answer is often held up by an election, and would give a poor estimate of the time.
	if err == nil && !m.current().opened && received.Sub(sent) > clock.Coarse {
		info, sent, received, err = m.ask()
	}
	if err != nil {
		return err
	}
	if !m.current().opened {
		_ = m.config.Store.ReadCensus(m.life)
	}
	m.config.Loop.SetBucket(info, sent, received)
	m.succeeded(info)
	return nil
}

func (m *Monitor) ask() (info store.Info, sent, received clock.Instant, err error) {
	ctx, cancel := context.WithTimeout(m.life, driver.IOTimeout)
	defer cancel()
	sent = loop.Now()
	info, err = m.config.Store.Refresh(ctx)
	return info, sent, loop.Now(), err
}

func (m *Monitor) succeeded(info store.Info) {
	m.mu.Lock()
	before := m.state
	m.state = state{info: info, opened: true}
	m.mu.Unlock()

	replaced := before.opened && info.HintPrefix != before.info.HintPrefix
	if replaced {
		m.config.Log.Warn("the bucket was deleted and has been created anew; the locks that it held are gone")
	}
	if before.opened && before.err != nil {
		m.config.Log.Info("the store can be used again")
	}
	if replaced || before.err != nil || !before.opened { // a cut leaf link drops hints with no reconnect
		m.config.CatchUp(info)
	}
	m.settle()
}

// failed reports whether the bucket will never be open.
func (m *Monitor) failed(err error) (hopeless bool) {
	m.mu.Lock()
	before := m.state
	m.state.err = err
	m.mu.Unlock()

	unusable := errors.Is(err, store.ErrUnusable)
	switch {
	case !before.opened && unusable && m.config.KeepChecking:
		m.settle()
	case !before.opened && unusable:
		m.config.Loop.Abort(err.Error())
		m.settle()
		return true
	case before.opened && (before.err == nil || unusable != errors.Is(before.err, store.ErrUnusable)):
		m.config.Log.Warn("the store cannot be used; requests wait, or are answered unavailable", "error", err)
	}
	m.config.Loop.Trouble()
	return false
}
