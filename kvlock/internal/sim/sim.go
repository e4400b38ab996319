// Package sim runs the real rules and key driver on several simulated sidecars, with a simulated
// store, clocks and faults, and judges what the clients were told against the promises in docs/guarantees.md.
// A seed decides everything, so a run replays exactly.
//
// Some seeds add workflows with tickets, some draw the terms of scheduling, and some draw sets. Those with scheduling do not
// check how soon a free key is handed on. List, watch and the search of an unlock with all are not simulated:
// the torture test and the tests on real servers check those.
package sim

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

const (
	maxEvents = 2_000_000
	maxRun    = 3 * time.Hour
)

// Totals counts what happened, by name.
type Totals map[string]int

// world is one run.
type world struct {
	timeline
	dice
	shape
	trace  io.Writer
	totals Totals

	bucket   *Bucket
	leader   int        // the server whose clock answers
	elected  clock.Time // when it was, or 0 for long ago
	sidecars []*sidecar // the latest on each host
	runs     int        // of sidecars, ever

	faults    []*fault
	calls     []*call
	recorded  []recorded
	writtenAs map[uint64]string      // the key of each revision
	lastYield map[[2]*sidecar]moment // when the latest from one sidecar reaches another
	jobs      int
	busy      int // client actions and faults that are yet to end

	fleet    fleet
	sleepers []*workflow

	partOfSet error // see noteWholeSets
	starved   *job  // the set that the traffic has outlasted
	cutShort  bool  // the store has stored half a batch
	trespass  error // a stranger has reached what is another caller's

	unknownCreate bool // a write that expected no record had no answer
	lateCreate    bool // and it landed after its sidecar had died, which the promises assume away
}

// Run plays a seed, adds to totals, and returns the first broken promise. A trace, if not nil, is told every step.
func Run(seed uint64, totals Totals, trace io.Writer) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	w := &world{dice: dice{rand.New(rand.NewPCG(seed, 0))}, totals: totals, trace: trace, writtenAs: map[uint64]string{}}
	w.lastYield = map[[2]*sidecar]moment{}
	w.setUp(seed)
	if err := w.settle(); err != nil {
		return err
	}
	if w.workflows > 0 { // the tickets of dead workflows may have no sidecar in charge yet, or none at all after a stale read
		w.later(3*time.Minute, func() {})
		if err := w.settle(); err != nil {
			return err
		}
	}
	if err := w.bucket.checkEndsStay(w.now); err != nil {
		return err
	}
	for _, key := range w.keys {
		w.probe(key)
	}
	if err := w.settle(); err != nil {
		return err
	}
	for _, s := range w.fleet.members {
		totals["driver: pauses of hints"] += s.hintPauses
	}
	if w.trespass != nil {
		return w.trespass
	}
	return w.check()
}

func (w *world) setUp(seed uint64) {
	w.shape = drawShape(w.dice, seed)
	w.logf("%+v", w.shape)
	w.bucket = NewBucket(1000)
	w.bucket.Lateness = func() time.Duration { return w.between(0, MaxTTLLateness) }
	w.bucket.Republish = w.republish
	w.bucket.Forgotten = func(revision uint64) bool { return seed%3 == 0 && revision%7 == 0 }
	w.fleet.marked = func() []string { return w.bucket.marked(w.now, w.keys...) }
	w.sidecars = make([]*sidecar, len(w.latency))
	for host := range w.sidecars {
		w.boot(host)
	}
	var start moment
	for range w.bursts {
		w.planClients(start)
		if w.traffic {
			w.planTraffic(start)
		} else if w.workflows > 0 {
			w.planWorkflows(start)
		}
		if seed%20 == 6 || seed%40 == 21 {
			w.planStranger(start)
		}
		w.planFaults(start)
		start += w.burst + pick(w.dice, 0, 8*time.Second, 15*time.Second, 45*time.Second)
	}
}

// settle runs until the clients have finished, the faults have healed and every driver has been dropped.
func (w *world) settle() error {
	for w.busy > 0 || w.anyDriver() {
		if w.partOfSet != nil {
			return w.partOfSet
		}
		if !w.next(maxRun) || w.serial > maxEvents {
			return errors.New("rest: the sidecars never come to rest, or a request is never answered")
		}
	}
	return nil
}

func (w *world) anyDriver() bool {
	for _, s := range w.sidecars {
		if len(s.keys) > 0 {
			return true
		}
	}
	return false
}

// later is after for something that the run must wait for.
func (w *world) later(wait time.Duration, run func()) {
	w.busy++
	w.after(wait, func() {
		w.busy--
		run()
	})
}

func (w *world) boot(host int) {
	w.runs++
	s := newSidecar(&w.timeline, w, fmt.Sprintf("%c%d", 'a'+host, w.runs))
	s.host, s.drift, s.freeIO = host, pick(w.dice, 0, 0, -maxDrift, maxDrift, w.Int64N(2*maxDrift+1)-maxDrift), w.freeIO
	s.keepIdle, s.node.MaxRecordBytes = w.keepIdle, w.maxRecordBytes
	w.fleet.join(s)
	s.connect(false)
	w.sidecars[host] = s
	w.ping(s)
	w.fleet.search(s)
}

func (w *world) serverTime() clock.Time { return epoch.Add(w.now + w.offsets[w.leader]) }

var epoch = clock.TimeOf(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%9s %s\n", showTime(w.now), fmt.Sprintf(format, args...))
	}
}
