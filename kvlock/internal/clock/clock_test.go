package clock

import (
	"math/rand/v2"
	"testing"
	"time"
)

const start = Time(1_800_000_000_000_000)

// cluster is servers whose clocks differ by up to a skew, and a sidecar whose clock drifts.
type cluster struct {
	*rand.Rand
	Estimate
	now   time.Duration
	skew  time.Duration
	drift int64 // in parts per million
}

func newCluster(seed uint64) *cluster {
	c := &cluster{Rand: rand.New(rand.NewPCG(seed, 0))}
	c.skew, c.drift = time.Duration(c.IntN(2))*Margin, (c.Int64N(3)-1)*499
	return c
}

func (c *cluster) instant() Instant {
	return Instant(time.Hour + c.now + time.Duration(int64(c.now)*c.drift/1_000_000))
}
func (c *cluster) slowest() Time { return start.Add(c.now) }
func (c *cluster) fastest() Time { return start.Add(c.now + c.skew) }

func (c *cluster) pass(most time.Duration) {
	c.now += time.Duration(c.Int64N(int64(most>>c.IntN(24)) + 1))
}

func (c *cluster) ask() (trip time.Duration) {
	sent := c.instant()
	c.pass(time.Second)
	said := []Time{c.slowest(), c.fastest()}[c.IntN(2)]
	c.pass(time.Second)
	c.Observe(sent, c.instant(), said)
	return c.instant().Sub(sent)
}

func TestEstimateBoundsTheServersClocks(t *testing.T) {
	for seed := range uint64(500) {
		c := newCluster(seed)
		for range 100 {
			trip := c.ask()
			if at := c.At(c.instant()); at.Late.Sub(at.Early) > trip+trip/1000+10*time.Microsecond {
				t.Fatalf("seed %d: %+v is wider than the round trip of %v", seed, at, trip)
			}
			c.pass(time.Minute)
			if at := c.At(c.instant()); at.Early > c.fastest() || at.Late < c.slowest() || at.Early > at.Late {
				t.Fatalf("seed %d: the estimate is %+v, and the servers say %d to %d", seed, at, c.slowest(), c.fastest())
			}
		}
	}
}

func TestASlowAnswerDoesNotBlurAGoodEstimate(t *testing.T) {
	var e Estimate
	at := Instant(time.Hour)
	e.Observe(at, at.Add(time.Millisecond), start)
	e.Observe(at.Add(time.Second), at.Add(3*time.Second), start.Add(2*time.Second))
	if got := e.At(at.Add(3 * time.Second)); got.Late.Sub(got.Early) > 5*time.Millisecond {
		t.Errorf("the estimate is %v wide", got.Late.Sub(got.Early))
	}
}

func TestWhenClosesInOnATimeInAFewWakeUps(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Millisecond, time.Second, time.Hour, 30 * 24 * time.Hour} {
		var e Estimate
		now, goal := Instant(time.Hour), start.Add(wait)
		e.Observe(now, now, start)
		for wakeUps := 0; e.At(now).Early < goal; wakeUps++ {
			next := e.When(now, goal)
			if next <= now || wakeUps > 6 {
				t.Fatalf("waiting %v: wake-up %d is %v later", wait, wakeUps, next.Sub(now))
			}
			now = next
		}
		if late := e.At(now).Early.Sub(goal); late > time.Millisecond {
			t.Errorf("waiting %v: woken %v late", wait, late)
		}
	}
}

func TestOnlyACoarseEstimateIsImprovable(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		then, now time.Duration // round trips
		want      bool
	}{{time.Second, 2 * ms, true}, {30 * ms, 2 * ms, true}, {5 * ms, ms / 10, false}, {300 * ms, 200 * ms, false}} {
		var e Estimate
		e.Observe(1, Instant(1).Add(c.then), 1)
		if got := e.Improvable(c.now); got != c.want {
			t.Errorf("after a reading in %v, with a round trip of %v: %v", c.then, c.now, got)
		}
	}
}
