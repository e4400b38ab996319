package kvlock

import (
	"context"
	"errors"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/store"
)

func (l *Locker) startIO(k *key, io *driver.IO) {
	l.slots.inFlight++
	if io.Value == nil {
		l.stats.Reads++
	} else {
		l.stats.Writes++
	}
	hints, contested := k.hints, k.contested
	l.background.Go(func() {
		if hints != nil {
			<-hints.made // or a change just after this I/O would go unheard
		}
		sent := now()
		l.finishIO(k, sent, l.perform(k.Key, io, contested))
	})
}

func (l *Locker) perform(key string, io *driver.IO, contested bool) (result driver.Result) {
	ctx, cancel := context.WithTimeout(l.life, driver.IOTimeout)
	defer cancel()
	var err error
	if io.Value == nil {
		result.Value, result.Revision, err = l.store.Read(ctx, key)
	} else {
		result.Revision, err = l.store.Write(ctx, store.Write{Key: key, Value: io.Value, Expect: io.Expect, TTL: io.TTL, Contested: contested})
	}
	switch {
	case err == nil:
		result.Outcome = driver.OK
	case errors.Is(err, store.ErrRefused):
		result.Outcome = driver.Refused
	case errors.Is(err, store.ErrNotSent):
		result.Outcome, result.Err = driver.NotSent, err
	default:
		result.Outcome, result.Err = driver.Unknown, err
	}
	return result
}

func (l *Locker) finishIO(k *key, sent clock.Instant, result driver.Result) {
	l.mu.Lock()
	defer l.release()
	l.slots.inFlight--
	at := now()
	if result.Err != nil {
		l.stats.StoreErrors++
	} else {
		l.slots.lastAnswer = at
		l.noteTrip(at.Sub(sent))
	}
	if result.Outcome == driver.Refused {
		l.stats.Conflicts++
		k.contested = true
	}
	k.Done(at, result)
	l.reportRollback()
	l.step(k)
	l.serveStarved()
}
