package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/loop"
)

// probeSharedFor lets callers share one probe, so that a health check cannot load the store.
const probeSharedFor = time.Second

// probe is one write and one read, which show whether the store works. err is set once done is closed.
type probe struct {
	sent clock.Instant
	done chan struct{}
	err  error
}

func (p *probe) outdated() bool {
	select {
	case <-p.done:
		return loop.Now().Sub(p.sent) > probeSharedFor
	default:
		return false
	}
}

// Ping returns nil if the store takes writes and serves reads now. A full bucket passes, as unlocks must still reach it.
func (m *Monitor) Ping(ctx context.Context) error {
	if refusal := m.config.Loop.Refusal(); refusal != "" {
		return errors.New(refusal)
	}
	if s := m.current(); !s.opened {
		return cmp.Or(s.err, errNoAnswerYet)
	}
	if m.config.Loop.HasRolledBack() {
		return errors.New(driver.RolledBack)
	}
	p := m.sharedProbe()
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return fmt.Errorf("the store has not answered a write and a read in time: %w", ctx.Err())
	}
}

func (m *Monitor) sharedProbe() *probe {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.probe == nil || m.probe.outdated() {
		p := &probe{sent: loop.Now(), done: make(chan struct{})}
		m.probe = p
		go func() {
			defer close(p.done)
			p.err = m.writeAndRead()
		}()
	}
	return m.probe
}

// writeAndRead tries both, since a server can take writes and refuse reads, and an unlock needs both.
func (m *Monitor) writeAndRead() error {
	ctx, cancel := context.WithTimeout(m.life, driver.IOTimeout)
	defer cancel()
	if err := m.config.Loop.Probe(ctx); err != nil {
		return err
	}
	if err := m.config.Store.CheckReads(ctx); err != nil {
		return fmt.Errorf("the store takes writes, but serves no read: %w", err)
	}
	return nil
}
