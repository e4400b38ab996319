package rules

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
)

// TestRecordsKeepTheirInvariants makes random writes, each through the stored format.
func TestRecordsKeepTheirInvariants(t *testing.T) {
	for seed := range uint64(30) {
		random, now := rand.New(rand.NewPCG(seed, 0)), goldenTime
		stored := record.Empty()
		for revision := uint64(1); revision <= 60; revision++ {
			now = now.Add(time.Duration(random.IntN(400)) * time.Millisecond)
			before, draft := stored.Encode(), NewDraft(stored, exactly(now))
			for range 1 + random.IntN(4) {
				change(random, draft)
			}
			_, written := draft.Finish()
			next, err := record.Decode(written, revision)
			if err == nil && !bytes.Equal(stored.Encode(), before) {
				err = fmt.Errorf("the draft changed %s", before)
			}
			if err == nil {
				err = checkStep(stored, next, now.Add(draft.Lifetime()))
			}
			if err != nil {
				t.Fatalf("seed %d, revision %d: %v\n%s", seed, revision, err, draft.Encode())
			}
			stored = next
		}
	}
}

func change(random *rand.Rand, d *Draft) {
	span := func() time.Duration { return []time.Duration{0, 0, time.Second, time.Minute}[random.IntN(4)] }
	who := []record.Requester{{}, {Shared: true}, {Shared: true, Slots: 2}, {Shared: true, Slots: 3}}[random.IntN(4)]
	lease := record.LeaseOf(fmt.Sprint(random.IntN(5)))
	switch h, move := d.ByLease(lease), random.IntN(10); {
	case move == 0:
		d.Force(d.MatchForce(Selector{}), Cause{ID: "force"})
	case h == nil && d.Admits(who, Behind("")):
		d.Grant(Terms{Requester: who, Lease: lease, TTL: time.Second / 2, MaxDuration: span(), MinHold: span() / 20})
	case h == nil:
		d.Cancel(lease, "unlock")
	case h.Token == 0: // the driver changes no grant in the write that makes it
	case move < 6:
		d.Renew(h, Terms{TTL: span()})
	default:
		d.Unlock(h, Cause{ID: "unlock"})
	}
}

func checkStep(old, next *record.Record, gone clock.Time) error {
	if len(next.Ended) > record.MaxEndings || len(next.Cancelled) > record.MaxEndings {
		return fmt.Errorf("a list has more than %d entries", record.MaxEndings)
	}
	for i, h := range next.Holders {
		was := slices.IndexFunc(old.Holders, func(o record.Holder) bool { return o.Token == h.Token })
		switch {
		case len(next.Holders) > 1 && (!h.Shared || h.Slots > 0 && len(next.Holders) > h.Slots):
			return fmt.Errorf("%d shares the key with too many", h.Token)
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
	unsure := NewDraft(record.Empty(), clock.Interval{Early: goldenTime, Late: goldenTime.Add(time.Second)})
	unsure.Grant(Terms{Lease: "A", TTL: 2 * time.Second})
	stored, _ := unsure.Finish()
	sure := NewDraft(stored, exactly(goldenTime))
	for _, ttl := range []time.Duration{0, time.Second, 100 * time.Millisecond} {
		h := sure.ByLease("A")
		if sure.Renew(h, Terms{TTL: ttl}); sure.Remaining(h) != 2*time.Second {
			t.Errorf("after a renewal by %v, %v is left of a lease of 2s", ttl, sure.Remaining(h))
		}
	}
}
