package client

import (
	"slices"
	"testing"
	"time"
)

func TestLocksRenewAtDifferentTimesBeforeTheSidecarWould(t *testing.T) {
	var intervals []time.Duration
	for range 1000 {
		intervals = append(intervals, renewalInterval(30*time.Second))
	}
	least, most := slices.Min(intervals), slices.Max(intervals)
	if least < 8*time.Second || most > 9500*time.Millisecond || most-least < time.Second {
		t.Errorf("leases of 30 s are renewed every %v to %v", least, most)
	}
}
