package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/natslock/natslock/kvlock"
)

const (
	// After a tally, scrapes get its figures for this long for each record that it read. So a sidecar reads at most
	// 50 records a second on average, however large the bucket and however often it is scraped.
	restPerRecord = 20 * time.Millisecond
	// tallyWait is how long a scrape waits for a new tally before it takes the last one.
	tallyWait = time.Second
)

var tallyGauges = []struct {
	desc  *prometheus.Desc
	value func(kvlock.Tally) float64
}{
	{bucketGauge("locks_held", "Grants that are held"), func(c kvlock.Tally) float64 { return float64(c.Held) }},
	{bucketGauge("oldest_hold_seconds", "Age of the oldest grant"), func(c kvlock.Tally) float64 { return c.OldestHold.Seconds() }},
	{bucketGauge("oldest_wait_seconds", "Age of the oldest waiter or ticket"), func(c kvlock.Tally) float64 { return c.OldestWait.Seconds() }},
	{bucketGauge("longest_stall_seconds", "Longest time that a key has had a waiter while no grant of it began or ended"), func(c kvlock.Tally) float64 { return c.LongestStall.Seconds() }},
}

func bucketGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(namespace+"_"+name, help+", in the whole bucket.", nil, nil)
}

// tallyCollector reads the bucket only when it is scraped.
type tallyCollector struct {
	life context.Context
	take func(context.Context) (kvlock.Tally, error)

	mu      sync.Mutex
	last    *kvlock.Tally // nil if there is none, or it failed: no figure is better than a wrong one
	restsTo time.Time
	running chan struct{} // closed when the tally that is under way ends; nil if none is
}

// FollowTally adds the gauges about the whole bucket. A tally that is under way stops when life ends.
func (m *Metrics) FollowTally(life context.Context, take func(context.Context) (kvlock.Tally, error)) {
	m.registry.MustRegister(&tallyCollector{life: life, take: take})
}

func (c *tallyCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, g := range tallyGauges {
		descs <- g.desc
	}
}

func (c *tallyCollector) Collect(metrics chan<- prometheus.Metric) {
	if done := c.startIfDue(); done != nil {
		select {
		case <-done:
		case <-time.After(tallyWait):
		}
	}
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()
	for _, g := range tallyGauges {
		if last != nil {
			metrics <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, g.value(*last))
		}
	}
}

func (c *tallyCollector) startIfDue() (done <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running == nil && time.Now().After(c.restsTo) {
		c.running = make(chan struct{})
		go c.run()
	}
	return c.running
}

func (c *tallyCollector) run() {
	tally, err := c.take(c.life)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last, c.restsTo = &tally, time.Now().Add(time.Duration(tally.Records)*restPerRecord); err != nil {
		c.last = nil
	}
	close(c.running)
	c.running = nil
}
