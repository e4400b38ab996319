package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/natslock/natslock/cmd/natslock-torture/internal/fault"
	"github.com/natslock/natslock/cmd/natslock-torture/internal/history"
	"github.com/natslock/natslock/cmd/natslock-torture/internal/rig"
)

// torture runs the faults against a new rig. If ctx ends early, it returns the history so far.
func torture(ctx context.Context, o options, logDir string, progress io.Writer) (*history.History, error) {
	fmt.Fprintf(progress, "seed %d for %v; logs and history: %s\n", o.seed, o.duration, logDir)
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	recorder := history.NewRecorder(o.seed, fault.NamesOf(o.kinds))
	system, err := rig.Start(ctx, abort, recorder, rig.Config{Seed: o.seed, LogDir: logDir, OtherBuild: o.otherBuild})
	if err != nil {
		return nil, err
	}
	formed := recorder.Clock.Now()
	fault.NewSchedule(system, recorder, o.kinds, o.seed).Run(ctx, o.duration, func(next string) {
		grants, faults := recorder.Progress()
		fmt.Fprintf(progress, "%7v %8d grants %4d faults   now: %s\n", recorder.Clock.Now().Round(time.Second), grants, faults, next)
	})
	end := recorder.Clock.Now()
	system.Close()
	h := recorder.Finish(end, system.Counters.Totals())
	h.Formed, h.OtherBuild = formed, system.OtherBuild
	return h, nil
}
