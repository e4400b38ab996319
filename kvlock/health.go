package kvlock

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/store"
)

const (
	lookEvery      = 2 * time.Second // at the bucket's settings and the server's clock
	lookAgainAfter = 250 * time.Millisecond
	createWithin   = 5 * time.Second

	largestRecord = 1 << 20
)

var errNoAnswerYet = errors.New("the store has not answered yet")

// health is what the regular look at the bucket has found.
type health struct {
	info   store.Info
	opened bool
	err    error // of the last look
	lost   bool  // the bucket was open, and the last look failed
	fatal  error // why the bucket never will be open

	lookNow chan struct{} // with room for one

	probe            *probe
	rollbackReported bool
}

// WaitReady returns nil once the bucket is open, and an error that wraps [ErrUnusable] if it never will be.
// If ctx ends first, it returns what the store last said.
func (l *Locker) WaitReady(ctx context.Context) error {
	h := &l.health
	l.await(ctx, func() bool { return h.opened || l.refusal != "" })
	l.mu.Lock()
	defer l.release()
	switch {
	case h.opened:
		return nil
	case h.fatal == nil && l.refusal != "":
		return errors.New(l.refusal)
	}
	return cmp.Or(h.fatal, h.err, errNoAnswerYet)
}

// Domain returns the JetStream domain that holds the bucket, or "" for none. It is known once the bucket is open.
func (l *Locker) Domain() string {
	l.mu.Lock()
	defer l.release()
	return cmp.Or(l.health.info.Domain, l.options.Domain)
}

// followStore opens the bucket, and then keeps up with the server's clock and the bucket's settings.
func (l *Locker) followStore() {
	connected := l.nc.StatusChanged(nats.CONNECTED)
	defer l.nc.RemoveStatusListener(connected)
	for {
		pause, goOn := l.noteOutcome(l.lookOrCreate())
		if !goOn {
			return
		}
		select {
		case <-time.After(pause):
		case <-l.health.lookNow:
		case <-connected:
			l.mu.Lock()
			l.catchUp()
			l.release()
		case <-l.life.Done():
			return
		}
	}
}

func (l *Locker) lookOrCreate() error {
	if err := l.look(); !errors.Is(err, store.ErrNoBucket) {
		return err
	}
	ctx, cancel := context.WithTimeout(l.life, createWithin)
	defer cancel()
	if err := l.store.Create(ctx, l.options.Replicas); err != nil {
		return err
	}
	return l.look()
}

func (l *Locker) askStore() (info store.Info, sent, received clock.Instant, err error) {
	ctx, cancel := context.WithTimeout(l.life, driver.IOTimeout)
	defer cancel()
	sent = now()
	info, err = l.store.Refresh(ctx)
	return info, sent, now(), err
}

// noteTrip asks for the time anew when the store has become much quicker than when it last told it.
func (l *Locker) noteTrip(trip time.Duration) {
	if !l.health.lost && l.node.Clock.Improvable(trip) {
		select {
		case l.health.lookNow <- struct{}{}:
		default:
		}
	}
}

func (l *Locker) look() error {
	info, sent, received, err := l.askStore()
	// A first answer is often held up by an election. No other goroutine sets opened.
	if err == nil && !l.health.opened && received.Sub(sent) > clock.Coarse {
		info, sent, received, err = l.askStore()
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.release()
	l.node.Clock.Observe(sent, received, clock.TimeOf(info.Now))
	l.node.Answered(sent, received)
	before := l.health
	l.health.info, l.health.opened = info, true
	replaced := before.opened && info.HintPrefix != before.info.HintPrefix
	if replaced {
		l.log.Warn("the bucket was deleted and has been created anew; the locks that it held are gone")
	}
	if !before.opened && info.MaxPayload < largestRecord {
		l.log.Warn("the server's max_payload is under 1 MiB, so a key with many holders may refuse every write", "max_payload", info.MaxPayload)
	}
	if replaced || before.lost || !before.opened { // a cut leaf link drops hints with no reconnect
		l.catchUp()
	}
	l.serveStarved()
	return nil
}

// noteOutcome logs a change of health, and says when to look again.
func (l *Locker) noteOutcome(err error) (pause time.Duration, goOn bool) {
	l.mu.Lock()
	defer l.release()
	h := &l.health
	switch {
	case l.life.Err() != nil:
		return 0, false
	case !h.opened && errors.Is(err, ErrUnusable):
		h.fatal = err
		l.refuseAll((*driver.Driver).Abort, err.Error())
		return 0, false
	case h.opened && err != nil && (!h.lost || errors.Is(err, ErrUnusable) != errors.Is(h.err, ErrUnusable)):
		l.log.Warn("the store cannot be used; requests wait, or are answered unavailable", "error", err)
	case h.lost && err == nil:
		l.log.Info("the store can be used again")
	}
	if h.err, h.lost = err, h.opened && err != nil; err != nil {
		l.node.Trouble(now())
		return lookAgainAfter, true
	}
	return lookEvery, true
}

func (l *Locker) reportRollback() {
	if l.node.HasRolledBack() && !l.health.rollbackReported {
		l.health.rollbackReported = true
		l.log.Error(driver.RolledBack)
	}
}
