package kvlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/driver"
)

// probeSharedFor lets callers share one write, so that a health check cannot load the store.
const probeSharedFor = time.Second

// probe is one write that shows whether the store works.
type probe struct {
	sent clock.Instant
	done bool
	err  error
}

// Ping returns nil if a lock could be granted now. It asks the store, since a cut leaf link leaves the connection up.
func (l *Locker) Ping(ctx context.Context) error {
	p, err := l.joinProbe()
	if err != nil {
		return err
	}
	l.await(ctx, func() bool { return p.done })
	l.mu.Lock()
	defer l.release()
	switch {
	case l.node.HasRolledBack():
		return errors.New(driver.RolledBack)
	case !p.done || p.err != nil:
		return fmt.Errorf("the store takes no write: %w", cmp.Or(p.err, ctx.Err()))
	}
	return nil
}

func (l *Locker) joinProbe() (*probe, error) {
	l.mu.Lock()
	defer l.release()
	h := &l.health
	switch {
	case l.refusal != "":
		return nil, errors.New(l.refusal)
	case !h.opened:
		return nil, cmp.Or(h.err, errNoAnswerYet)
	case h.probe == nil || h.probe.done && now().Sub(h.probe.sent) > probeSharedFor:
		p, highestAck := &probe{sent: now()}, l.node.HighestAck()
		h.probe = p
		l.background.Go(func() { l.runProbe(p, highestAck) })
	}
	return h.probe, nil
}

func (l *Locker) runProbe(p *probe, highestAck uint64) {
	ctx, cancel := context.WithTimeout(l.life, driver.IOTimeout)
	defer cancel()
	revision, err := l.store.Probe(ctx)
	l.mu.Lock()
	defer l.release()
	if p.done, p.err = true, err; err == nil {
		l.node.Acked(revision, highestAck)
		l.reportRollback()
	}
}
