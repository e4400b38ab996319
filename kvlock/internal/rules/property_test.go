package rules

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// TestRecordsKeepTheirInvariants makes random writes, each through the stored format.
func TestRecordsKeepTheirInvariants(t *testing.T) {
	for seed := range uint64(30) {
		random, now := rand.New(rand.NewPCG(seed, 0)), goldenTime
		record, _ := Decode(nil, 0)
		for revision := uint64(1); revision <= 60; revision++ {
			now = now.Add(time.Duration(random.IntN(400)) * time.Millisecond)
			before, draft := record.Encode(), record.At(exactly(now))
			for range 1 + random.IntN(4) {
				change(random, draft)
			}
			next, err := Decode(draft.Finish().Encode(), revision)
			if err == nil && !bytes.Equal(record.Encode(), before) {
				err = fmt.Errorf("the draft changed %s", before)
			}
			if err == nil {
				err = checkStep(record, next, now)
			}
			if err != nil {
				t.Fatalf("seed %d, revision %d: %v\n%s", seed, revision, err, draft.Encode())
			}
			record = next
		}
	}
}

func change(random *rand.Rand, d *Draft) {
	span := func() time.Duration { return []time.Duration{0, 0, time.Second, time.Minute}[random.IntN(4)] }
	claim := []Claim{{}, {Shared: true}, {Shared: true, Slots: 2}, {Shared: true, Slots: 3}}[random.IntN(4)]
	lease := LeaseOf(fmt.Sprint(random.IntN(5)))
	switch h, move := d.Live(lease), random.IntN(10); {
	case move == 0:
		d.Force(d.MatchForce(Selector{}), "force")
	case h == nil && d.Admits(claim, Behind("")):
		d.Grant(Terms{Claim: claim, Lease: lease, TTL: time.Second / 2, MaxDuration: span(), MinHold: span() / 20})
	case h == nil:
		d.Cancel(lease, "unlock")
	case h.Token == 0: // the driver changes no grant in the write that makes it
	case move < 6:
		d.Renew(h, Terms{TTL: span()})
	default:
		d.Unlock(h, "unlock")
	}
}

func checkStep(old, next *Record, now clock.Time) error {
	if len(next.Ended) > maxEnded || len(next.Cancelled) > maxEnded {
		return fmt.Errorf("a list has more than %d entries", maxEnded)
	}
	gone := now.Add(next.Lifetime(exactly(now)))
	for i, h := range next.Holders {
		was := slices.IndexFunc(old.Holders, func(o Holder) bool { return o.Token == h.Token })
		switch {
		case len(next.Holders) > 1 && (!h.Shared || h.Slots > 0 && len(next.Holders) > h.Slots):
			return fmt.Errorf("%d has too much company", h.Token)
		case i > 0 && h.Token <= next.Holders[i-1].Token:
			return fmt.Errorf("%d is out of order", h.Token)
		case h.HardEnd != 0 && h.EndsAt > h.HardEnd:
			return fmt.Errorf("%d passes its hard end", h.Token)
		case h.Ended == "" && h.EndsAt >= gone || h.HoldUntil >= gone:
			return fmt.Errorf("%d outlasts the record", h.Token)
		case was >= 0 && (h.EndsAt < old.Holders[was].EndsAt || h.Ended == "" && old.Holders[was].Ended != ""):
			return fmt.Errorf("%d was shortened or revived", h.Token)
		}
	}
	return nil
}

func TestNoMoreIsLeftThanWasAskedFor(t *testing.T) {
	unsure := (&Record{Version: version}).At(clock.Interval{Early: goldenTime, Late: goldenTime.Add(time.Second)})
	unsure.Grant(Terms{Lease: "A", TTL: 2 * time.Second})
	sure := unsure.Finish().At(exactly(goldenTime))
	for _, ttl := range []time.Duration{0, time.Second, 100 * time.Millisecond} {
		h := sure.Live("A")
		if sure.Renew(h, Terms{TTL: ttl}); sure.Left(h) != 2*time.Second {
			t.Errorf("after a renewal by %v, %v is left of a lease of 2s", ttl, sure.Left(h))
		}
	}
}
