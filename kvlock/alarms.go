package kvlock

import (
	"container/heap"
	"time"

	"github.com/natslock/natslock/internal/monotonic"
	"github.com/natslock/natslock/kvlock/internal/clock"
)

// alarms are the keys that want a step at some time, under one timer.
type alarms struct {
	byTime
	timer *time.Timer
	rings clock.Instant // when the timer fires
}

func newAlarms() alarms { return alarms{timer: time.NewTimer(time.Hour), rings: clock.Never} }

// set replaces a key's alarm.
func (a *alarms) set(k *key, at clock.Instant) {
	if k.alarm == at {
		return
	}
	if k.alarm != 0 {
		heap.Remove(&a.byTime, k.alarmIndex)
		k.alarm = 0
	}
	if at != clock.Never {
		k.alarm = at
		heap.Push(&a.byTime, k)
		a.ringBy(at)
	}
}

func (a *alarms) ringBy(at clock.Instant) {
	if at < a.rings {
		from := now()
		a.rings = min(at, from.Add(monotonic.MaxSleep))
		a.timer.Reset(a.rings.Sub(from))
	}
}

func (l *Locker) runAlarms() {
	defer l.alarms.timer.Stop()
	for {
		select {
		case <-l.alarms.timer.C:
			for l.stepNextDue() {
			}
		case <-l.life.Done():
			return
		}
	}
}

// stepNextDue takes the mutex for one key at a time, so that many alarms at once hold up no request.
func (l *Locker) stepNextDue() (stepped bool) {
	l.mu.Lock()
	defer l.release()
	a := &l.alarms
	if len(a.byTime) > 0 && a.byTime[0].alarm <= now() {
		l.step(a.byTime[0])
		return l.life.Err() == nil
	}
	if a.rings = clock.Never; len(a.byTime) > 0 {
		a.ringBy(a.byTime[0].alarm)
	}
	return false
}

// byTime is a heap.
type byTime []*key

func (h byTime) Len() int { return len(h) }

func (h byTime) Less(i, j int) bool { return h[i].alarm < h[j].alarm }

func (h byTime) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].alarmIndex, h[j].alarmIndex = i, j
}

func (h *byTime) Push(k any) {
	k.(*key).alarmIndex = len(*h)
	*h = append(*h, k.(*key))
}

func (h *byTime) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return k
}
