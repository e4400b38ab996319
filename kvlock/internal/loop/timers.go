package loop

import (
	"container/heap"
	"time"

	"github.com/natslock/natslock/internal/monotonic"
	"github.com/natslock/natslock/kvlock/internal/clock"
)

// timers are the keys that want a step at some time. They share one timer of the runtime.
type timers struct {
	keys    byTime
	timer   *time.Timer
	firesAt clock.Instant // never after the first key's time
}

type timerEntry struct {
	at    clock.Instant // 0 for none
	index int
}

func newTimers() timers { return timers{timer: time.NewTimer(time.Hour), firesAt: clock.Never} }

// set replaces a key's time.
func (t *timers) set(k *key, at clock.Instant) {
	if k.timer.at == at {
		return
	}
	if k.timer.at != 0 {
		heap.Remove(&t.keys, k.timer.index)
		k.timer.at = 0
	}
	if at != clock.Never {
		k.timer.at = at
		heap.Push(&t.keys, k)
		t.fireBy(at)
	}
}

func (t *timers) fireBy(at clock.Instant) {
	if at < t.firesAt {
		now := Now()
		t.firesAt = min(at, now.Add(monotonic.MaxSleep))
		t.timer.Reset(t.firesAt.Sub(now))
	}
}

// nextDue returns a key whose time has come. If there is none, it sets the timer for the next and returns nil.
func (t *timers) nextDue(now clock.Instant) *key {
	if len(t.keys) > 0 && t.keys[0].timer.at <= now {
		return t.keys[0]
	}
	if t.firesAt = clock.Never; len(t.keys) > 0 {
		t.fireBy(t.keys[0].timer.at)
	}
	return nil
}

// byTime is a heap.
type byTime []*key

func (h byTime) Len() int { return len(h) }

func (h byTime) Less(i, j int) bool { return h[i].timer.at < h[j].timer.at }

func (h byTime) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timer.index, h[j].timer.index = i, j
}

func (h *byTime) Push(k any) {
	k.(*key).timer.index = len(*h)
	*h = append(*h, k.(*key))
}

func (h *byTime) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return k
}
