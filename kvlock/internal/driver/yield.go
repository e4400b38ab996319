package driver

import (
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// Yield asks the other sidecars to pause their writes to a key. Without it, the sidecar nearest to the store wins every race.
type Yield struct {
	From  string          `json:"from"`
	Since clock.Time      `json:"since"`             // when it first wanted to write; the oldest goes first
	Trip  protocol.Millis `json:"trip_ms,omitempty"` // how long its last write took
	Done  bool            `json:"done,omitempty"`    // it has written, or no longer wants to
}

type yields struct {
	since    clock.Time // when this driver first wanted the write that it has yet to land; 0 if none
	refusals int
	askers   []asker
}

type asker struct {
	Yield
	until clock.Instant
}

// Yield takes another sidecar's request to yield.
func (d *Driver) Yield(now clock.Instant, yield Yield) {
	y := &d.yields
	y.askers = slices.DeleteFunc(y.askers, func(a asker) bool { return a.From == yield.From || a.until <= now })
	if !yield.Done && yield.From != d.node.ID && len(y.askers) < maxYieldAskers {
		pause := min(max(tripsToWrite*yield.Trip.Duration(), minYield), maxYield)
		y.askers = append(y.askers, asker{Yield: yield, until: now.Add(pause)})
	}
}

// yielding reports whether a sidecar that has wanted to write for longer should go first.
func (d *Driver) yielding() bool {
	y := &d.yields
	if y.since == 0 {
		y.since = d.node.Clock.At(d.now).Middle()
	}
	return slices.ContainsFunc(y.askers, func(a asker) bool { return a.Since < y.since && !d.reached(a.until) })
}

func (d *Driver) askToYield(trip time.Duration) {
	if d.yields.refusals++; d.yields.refusals >= yieldAfterRefusals {
		d.out.Yield = &Yield{From: d.node.ID, Since: d.yields.since, Trip: protocol.MillisOf(trip)}
	}
}

func (d *Driver) stopAsking() {
	if d.yields.refusals >= yieldAfterRefusals {
		d.out.Yield = &Yield{From: d.node.ID, Done: true}
	}
	d.yields.since, d.yields.refusals = 0, 0
}
