package loop

import (
	"container/heap"
	"slices"
	"time"

	"github.com/natslock/natslock/internal/monotonic"
	"github.com/natslock/natslock/kvlock/internal/clock"
)

// timers are the keys that want a step at some time. They share one timer of the runtime.
type timers[K timed] struct {
	keys    byTime[K]
	timer   *time.Timer
	firesAt clock.Instant // never after the first key's time
}

type timerEntry struct {
	at    clock.Instant // 0 for none
	index int
}

// timed is a key, in full or as a sleeper.
type timed interface{ timerEntry() *timerEntry }

func (k *key) timerEntry() *timerEntry { return &k.timer }

func newTimers[K timed]() timers[K] {
	return timers[K]{timer: time.NewTimer(time.Hour), firesAt: clock.Never}
}

// set replaces a key's time.
func (t *timers[K]) set(k K, at clock.Instant) {
	if k.timerEntry().at == at {
		return
	}
	if k.timerEntry().at != 0 {
		heap.Remove(&t.keys, k.timerEntry().index)
		k.timerEntry().at = 0
	}
	if at != clock.Never {
		k.timerEntry().at = at
		heap.Push(&t.keys, k)
		t.fireBy(at)
	}
}

func (t *timers[K]) fireBy(at clock.Instant) {
	if at < t.firesAt {
		now := Now()
		t.firesAt = min(at, now.Add(monotonic.MaxSleep))
		t.timer.Reset(t.firesAt.Sub(now))
	}
}

// nextDue returns a key whose time has come. If there is none, it sets the timer for the next.
func (t *timers[K]) nextDue(now clock.Instant) (k K, due bool) {
	if len(t.keys) > 0 && t.keys[0].timerEntry().at <= now {
		return t.keys[0], true
	}
	if t.firesAt = clock.Never; len(t.keys) > 0 {
		t.fireBy(t.keys[0].timerEntry().at)
	}
	return k, false
}

// byTime is a heap.
type byTime[K timed] []K

func (h byTime[K]) Len() int { return len(h) }

func (h byTime[K]) Less(i, j int) bool { return h[i].timerEntry().at < h[j].timerEntry().at }

func (h byTime[K]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timerEntry().index, h[j].timerEntry().index = i, j
}

func (h *byTime[K]) Push(k any) {
	k.(K).timerEntry().index = len(*h)
	*h = append(*h, k.(K))
}

func (h *byTime[K]) Pop() any {
	last := len(*h) - 1
	k := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return k
}
