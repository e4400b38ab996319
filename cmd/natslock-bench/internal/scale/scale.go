// Package scale measures one embedded sidecar with very many waiters, and with very many locks.
package scale

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/natslock/natslock/cmd/natslock-bench/internal/system"
	"github.com/natslock/natslock/sidecar/client"
)

const (
	megabyte = 1e6

	// sameCost is the largest ratio between the costs at two sizes that still counts as equal on a noisy machine.
	sameCost = 1.25

	stepLimit = 2 * time.Minute // for a queue to fill, or the bucket to empty
)

// longLease outlasts a run.
var longLease = client.Options{TTL: time.Hour}

// Figure is one measurement.
type Figure struct {
	What  string
	Value float64
	Unit  string
	Limit float64 // the most that natslock aims for; zero for none
}

// Plan says how far to go.
type Plan struct {
	Programs *system.Programs
	Waiters  int           // compared with a tenth as many
	Locks    int           // compared with a tenth as many
	Rounds   int           // of hand-offs
	Turn     time.Duration // of each round
	Progress io.Writer
}

// bench is a new sidecar, a connection to it, and what was measured.
type bench struct {
	Plan
	sidecar *system.Natslock
	client  *client.Client
	figures []Figure
}

func (p Plan) withSidecar(ctx context.Context, measure func(*bench) error) ([]Figure, error) {
	sidecar, err := p.Programs.StartNatslock(ctx, 1)
	if err != nil {
		return nil, err
	}
	defer sidecar.Close()
	b := &bench{Plan: p, sidecar: sidecar}
	if b.client, err = sidecar.Dial(ctx, 0); err != nil {
		return nil, err
	}
	defer b.client.Close()
	err = measure(b)
	return b.figures, err
}

func (b *bench) note(value float64, unit string, limit float64, format string, args ...any) {
	figure := Figure{What: fmt.Sprintf(format, args...), Value: value, Unit: unit, Limit: limit}
	b.figures = append(b.figures, figure)
	fmt.Fprintf(b.Progress, "%s: %.2f %s\n", figure.What, value, unit)
}

func (b *bench) megabytes() (float64, error) {
	usage, err := b.sidecar.Usage()
	return float64(usage.Memory) / megabyte, err
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
