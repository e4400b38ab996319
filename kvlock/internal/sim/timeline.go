package sim

import (
	"container/heap"
	"math/rand/v2"
	"time"
)

// moment is true time since the start of a run. No sidecar can read it.
type moment = time.Duration

const (
	ms = time.Millisecond

	// never is later than any run ends, with room to add to it.
	never moment = 1 << 60
)

// timeline runs events in the order of their times, and those of one time in the order in which they were set.
type timeline struct {
	now    moment
	serial int
	events events
}

func (t *timeline) after(wait time.Duration, run func()) {
	t.serial++
	heap.Push(&t.events, &event{at: t.now + wait, serial: t.serial, run: run})
}

// next runs the next event, unless there is none up to limit.
func (t *timeline) next(limit moment) bool {
	if len(t.events) == 0 || t.events[0].at > limit {
		return false
	}
	e := heap.Pop(&t.events).(*event)
	t.now = e.at
	e.run()
	return true
}

type event struct {
	at     moment
	serial int
	run    func()
}

type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(*event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// span is a stretch of true time.
type span struct{ from, to moment }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

// dice is the only source of chance in a run.
type dice struct{ *rand.Rand }

func (d dice) percent(chance int) bool { return d.IntN(100) < chance }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)+1))
}

// upTo favours short times, so that races within a round trip are as common as those within a lease.
func (d dice) upTo(most time.Duration) time.Duration { return d.between(0, most>>d.IntN(10)) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
