package kvlock

import (
	"container/list"
	"time"

	"github.com/natslock/natslock/internal/monotonic"
	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/driver"
)

// An idle driver is kept for a while, since the revision that it knows saves the next request a read.
const (
	keepIdleFor = 5 * time.Second
	maxIdle     = 2048
)

func now() clock.Instant { return clock.Instant(monotonic.Now()) }

// key is a driver and its places in the loop.
type key struct {
	*driver.Driver
	line *line // where it waits for a slot, unless it has upkeep to do

	alarm      clock.Instant // 0 for none
	alarmIndex int
	standsIn   *line
	place      *list.Element
	idle       *list.Element
	idleUntil  clock.Instant

	contested bool // a write has been refused
	hints     *subscription
}

type keys struct {
	byName map[string]*key
	idle   list.List // of *key, the longest idle first
}

func (ks *keys) busy() int { return len(ks.byName) - ks.idle.Len() }

func (ks *keys) noteBusy(k *key) {
	if k.idle != nil {
		ks.idle.Remove(k.idle)
		k.idle = nil
	}
}

func (l *Locker) keyNamed(name string) *key {
	k := l.keys.byName[name]
	if k == nil {
		k = &key{Driver: driver.New(&l.node, name)}
		l.keys.byName[name] = k
	}
	return k
}

// step lets a driver act on what it has been told. Keys that wait for a slot go first.
func (l *Locker) step(k *key) { l.run(k, l.hasSlot() && !l.slots.wanted()) }

// run steps a driver, and does what it asks.
func (l *Locker) run(k *key, mayStart bool) {
	at := now()
	out := k.Step(at, mayStart)
	l.outbox.add(out.Messages...)
	l.outbox.endings = append(l.outbox.endings, out.Endings...)
	if out.Listen {
		l.listen(k)
	}
	if out.Yield != nil {
		l.sendYield(k, out.Yield)
	}
	if out.IO != nil {
		l.startIO(k, out.IO)
	}
	switch {
	case !out.Starved:
		l.slots.leave(k)
	case out.Upkeep:
		l.slots.join(k, &l.slots.upkeep)
	default:
		l.slots.join(k, k.line)
	}
	if out.Idle {
		l.rest(k, at)
	} else {
		l.keys.noteBusy(k)
		l.alarms.set(k, out.Wake)
	}
}

// rest keeps an idle driver until its time is up, or until too many are newer.
func (l *Locker) rest(k *key, at clock.Instant) {
	if k.idle == nil {
		k.idle, k.idleUntil = l.keys.idle.PushBack(k), at.Add(keepIdleFor)
	}
	l.alarms.set(k, k.idleUntil)
	if k.idleUntil <= at {
		l.drop(k)
	} else if l.keys.idle.Len() > maxIdle {
		l.drop(l.keys.idle.Front().Value.(*key))
	}
}

func (l *Locker) drop(k *key) {
	l.keys.noteBusy(k)
	l.alarms.set(k, clock.Never)
	l.slots.leave(k)
	l.stopListening(k)
	delete(l.keys.byName, k.Key)
}
