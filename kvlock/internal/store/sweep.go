package store

// The server removes only what has a TTL, and after a crash not even all of that. The sidecars take turns to sweep up the
// rest. A late sweep only costs room, since readers take a leftover as missing.

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/natslock/natslock/internal/concurrent"
	"github.com/natslock/natslock/kvlock/internal/retention"
)

const (
	// A sidecar that has left something to clear sweeps sweepPause after the last sweep, and any other after idleFactor times
	// that. Each adds up to half at random. A large bucket gets sweepRest times as long as its live values took to read.
	sweepPause, maxSweepPause = 4 * time.Second, 2 * time.Minute
	sweepRest, idleFactor     = 10, 5
	sweepTick                 = 500 * time.Millisecond
	// A sweep that begins puts the others off for this long, until it ends.
	pauseWhileSweeping = 30 * time.Second

	// sweepSubject follows the hint prefix. A message on it has its sender's id and a pause, and puts the other sidecars' sweeps off.
	sweepSubject = "peers.sweep"
	// maxSweepMessages may wait while this sidecar sweeps. More are dropped.
	maxSweepMessages = 256
)

// sweepWish is from when on a sweep would find the last brief long value that this sidecar has written.
type sweepWish struct{ from atomic.Pointer[time.Time] }

func (w *sweepWish) wrote(terms retention.Terms) {
	if terms.TTL == 0 && terms.Lifetime <= retention.MaxShort {
		w.add(time.Now().Add(terms.Lifetime - censusSettles))
	}
}

func (w *sweepWish) add(from time.Time) {
	if !w.outlasts(from) {
		w.from.Store(new(from.Add(sweepTick))) // later than needed, so that most writes store nothing
	}
}

func (w *sweepWish) outlasts(sweep time.Time) bool {
	from := w.from.Load()
	return from != nil && from.After(sweep)
}

// sweepTimes is what a sidecar knows of the bucket's sweeps.
type sweepTimes struct {
	last   time.Time     // when one last began or ended
	before time.Time     // the time before that; the last sweep did not begin earlier
	pause  time.Duration // with its random part
}

func (t *sweepTimes) note(pause time.Duration) {
	pause = min(max(pause, sweepPause), maxSweepPause)
	*t = sweepTimes{last: time.Now(), before: t.last, pause: pause + rand.N(pause/2)}
}

func (t *sweepTimes) due(wish *sweepWish) bool {
	waited := time.Since(t.last)
	return waited > idleFactor*t.pause || waited > t.pause && wish.outlasts(t.before)
}

// Sweep takes turns with the other sidecars to clear the whole bucket of leftovers, until ctx ends.
func (s *Store) Sweep(ctx context.Context) {
	others := make(chan *nats.Msg, maxSweepMessages)
	subscription, err := s.nc.ChanSubscribe(s.hintRoot()+"*."+sweepSubject, others)
	if err != nil { // the connection is closed for good
		return
	}
	defer func() { _ = subscription.Unsubscribe() }()
	self, times := strconv.FormatUint(rand.Uint64(), 36), sweepTimes{}
	times.note(sweepPause)
	for tick, warning := time.Tick(sweepTick), (&rate.Sometimes{Interval: warnEvery}); ; {
		select {
		case <-tick:
			s.state.Load().latest.age()
			if _, err := s.usable(); err != nil || !times.due(&s.sweepWish) {
				continue
			}
			if err := s.sweepAloud(ctx, self, &times); err != nil && !errors.Is(err, errOtherSweep) && ctx.Err() == nil {
				warning.Do(func() {
					s.Log.Warn("old values could not be cleared from the bucket; they take up room, and the sidecar tries again", "error", err)
				})
			}
		case msg := <-others:
			sender, text, _ := strings.Cut(string(msg.Data), " ")
			pause, err := time.ParseDuration(text)
			if err == nil && msg.Subject == s.state.Load().info.HintPrefix+sweepSubject && sender != self {
				times.note(pause)
			}
		case <-ctx.Done():
			return
		}
	}
}

// sweepAloud sweeps, and tells the other sidecars when it begins and ends.
func (s *Store) sweepAloud(ctx context.Context, self string, times *sweepTimes) error {
	tell := func(pause time.Duration) {
		times.note(pause)
		_ = s.nc.Publish(s.state.Load().info.HintPrefix+sweepSubject, []byte(self+" "+pause.String()))
	}
	before := times.before
	tell(pauseWhileSweeping)
	took, err := s.sweep(ctx)
	tell(sweepRest * took)
	if err != nil {
		times.before = before
	}
	return err
}

// sweep clears the leftovers, and returns how long the other values took to read.
func (s *Store) sweep(ctx context.Context) (took time.Duration, err error) {
	found, last, err := s.fetchWithCensus(ctx)
	if err != nil || found.stream.CachedInfo().State.Msgs == last.storedShards() && !s.owesCensus.Load() {
		return 0, err
	}
	c, err := s.countBucket(ctx, found, last)
	if err != nil {
		return 0, err
	}
	took = time.Duration(float64(time.Since(c.opened)) * c.liveShare())
	if len(c.leftovers) == maxSwept {
		s.sweepWish.add(time.Now())
	}
	if len(c.leftovers) > 0 || s.owesCensus.Load() {
		err = c.storeCensus(ctx)
	}
	c.close(ctx)
	if len(c.leftovers) == 0 || err != nil && !hasNoRoom(err) || !concurrent.Sleep(ctx, censusSettles) {
		return took, err
	}
	if err == nil {
		return took, s.clear(ctx, c.leftovers)
	}
	// A store that is too full for a census would stay so for ever. So this once the census comes just after the clearing.
	s.owesCensus.Store(true)
	if err := s.clear(ctx, c.leftovers); err != nil {
		return took, err
	}
	return took, s.takeCensus(ctx)
}
