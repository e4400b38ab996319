package loop

import (
	"context"
	"errors"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/driver"
	"github.com/natslock/natslock/kvlock/internal/store"
)

func (l *Loop) startIO(k *key, io *driver.IO) {
	l.scheduler.inFlight++
	if io.Value == nil {
		l.stats.Reads++
	} else {
		l.stats.Writes++
	}
	hints := k.hints
	write := store.Write{Key: k.Key, Value: io.Value, Expect: io.Expect, TTL: io.TTL, Contested: k.contested}
	l.background.Go(func() {
		if hints != nil {
			<-hints.made // or a change just after this I/O would go unheard
		}
		sent := Now()
		result := l.perform(write)
		l.update(func() { l.finishIO(k, sent, result) })
	})
}

// perform makes a write, or reads the key if the write has no value.
func (l *Loop) perform(w store.Write) (result driver.Result) {
	ctx, cancel := context.WithTimeout(l.life, driver.IOTimeout)
	defer cancel()
	var err error
	if w.Value == nil {
		result.Value, result.Revision, err = l.config.Store.Read(ctx, w.Key)
	} else {
		result.Revision, err = l.config.Store.Write(ctx, w)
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

func (l *Loop) finishIO(k *key, sent clock.Instant, result driver.Result) {
	now := Now()
	l.scheduler.inFlight--
	l.node.BucketFull = l.config.Store.Full()
	if result.Err != nil {
		l.stats.StoreErrors++
	} else {
		l.scheduler.lastAnswer = now
		l.askForTime(now.Sub(sent))
	}
	if result.Outcome == driver.Refused {
		l.stats.Conflicts++
		k.contested = true
	}
	l.logRollback(func() { k.Done(now, result) })
	l.step(k)
	l.stepWaiting()
}

// logRollback makes a change, and logs if that is the first to show that the store has gone back.
func (l *Loop) logRollback(change func()) {
	known := l.node.HasRolledBack()
	if change(); !known && l.node.HasRolledBack() {
		l.config.Log.Error(driver.RolledBack)
	}
}
