package driver

import (
	"cmp"
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/plan"
	"github.com/natslock/natslock/protocol"
)

// Yield asks the other sidecars to pause their writes to a key. Without it, the sidecar nearest to the store wins every race.
type Yield struct {
	From  string          `json:"from"`
	Since clock.Time      `json:"since"`            // when it first wanted to write; the oldest goes first
	Trip  protocol.Millis `json:"trip_ms,omitzero"` // how long its last write took
	Done  bool            `json:"done,omitzero"`    // it has written, or no longer wants to
}

// yields is this sidecar's wish to write, and those of the others.
type yields struct {
	since    clock.Time // since when this driver has wanted to write; 0 if it does not
	refusals int        // of its writes since then
	askers   []asker    // at most one for each other sidecar
}

type asker struct {
	Yield
	until clock.Instant
}

func (y *yields) take(now clock.Instant, yield Yield) {
	y.askers = slices.DeleteFunc(y.askers, func(a asker) bool { return a.From == yield.From || a.until <= now })
	if !yield.Done && len(y.askers) < maxYieldAskers {
		pause := min(max(tripsToWrite*yield.Trip.Duration(), minYield), maxYield)
		y.askers = append(y.askers, asker{Yield: yield, until: now.Add(pause)})
	}
}

// mustYield notes that the driver wants to write, and reports whether a sidecar that has wanted to for longer goes first.
func (d *Driver) mustYield(p *plan.Plan) bool {
	d.yields.since = cmp.Or(d.yields.since, p.Draft.Now.Middle())
	if len(d.yields.askers) == 0 {
		return false
	}
	since := d.wantsSince()
	return slices.ContainsFunc(d.yields.askers, func(a asker) bool { return a.Since < since && !d.timer.Reached(a.until) })
}

// wantsSince is the earliest since among the drivers that due sets tie to this one, as they all wait if it does.
// By each key's own, two sidecars could yield to each other on two keys, and nobody would write until the pauses end.
func (d *Driver) wantsSince() clock.Time {
	since, tied, seen := d.yields.since, []*Driver{d}, map[*set]bool{}
	for i := 0; i < len(tied); i++ {
		since = clock.Earlier(since, tied[i].yields.since)
		for _, s := range tied[i].dueSets {
			if !seen[s] {
				tied, seen[s] = append(tied, s.drivers...), true
			}
		}
	}
	return since
}

// refused asks the others to yield, once enough writes have been refused.
func (y *yields) refused(out *Output, self string, trip time.Duration) {
	y.refusals++
	if y.refusals >= yieldAfterRefusals {
		out.Yield = &Yield{From: self, Since: y.since, Trip: protocol.MillisOf(trip)}
	}
}

// finish notes that the driver has written or no longer wants to, and lets the others go on.
func (y *yields) finish(out *Output, self string) {
	if y.refusals >= yieldAfterRefusals {
		out.Yield = &Yield{From: self, Done: true}
	}
	y.since, y.refusals = 0, 0
}
