package main

import (
	"context"
	"log/slog"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/natslock/natslock/docs/examples/temporal/ticketlock"
)

// Job is the input of the workflows.
type Job struct {
	Lock    ticketlock.Options
	Batches int           // for ImportInBatches
	Takes   time.Duration // how long Load pretends to work
}

var loadOptions = workflow.ActivityOptions{
	StartToCloseTimeout: time.Hour,
	HeartbeatTimeout:    5 * time.Second, // an activity learns of a cancellation only through its heartbeats
	WaitForCancellation: true,            // so that the unlock comes after the work has stopped
}

// Import works under the lock.
func Import(ctx workflow.Context, job Job) error {
	ctx = workflow.WithActivityOptions(ctx, loadOptions)
	return ticketlock.Do(ctx, job.Lock, func(grant ticketlock.Grant) error {
		return workflow.ExecuteActivity(ctx, Load, job, grant).Get(ctx, nil)
	})
}

// ImportInBatches goes to the back of the queue after each batch, so that others get their turns.
func ImportInBatches(ctx workflow.Context, job Job) error {
	for range job.Batches {
		if err := Import(ctx, job); err != nil {
			return err
		}
	}
	return nil
}

const (
	stopMargin     = time.Second // for the work to stop in, and for the workers' clocks to differ by
	heartbeatEvery = time.Second
)

// Load stands for your work. It checks the grant itself, since Temporal may start or retry it at any later time.
func Load(ctx context.Context, job Job, grant ticketlock.Grant) error {
	held, cancel := context.WithDeadline(ctx, grant.Until.Add(-stopMargin))
	defer cancel()
	if held.Err() == nil {
		slog.Info("load started", "owner", grant.Owner, "token", grant.Token)
		defer slog.Info("load stopped", "owner", grant.Owner, "token", grant.Token)
	}
	for done := time.After(job.Takes); held.Err() == nil; {
		select {
		case <-done:
			return nil
		case <-time.After(heartbeatEvery):
			activity.RecordHeartbeat(ctx)
		case <-held.Done():
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return temporal.NewNonRetryableApplicationError("the lock ran out before the work was done", ticketlock.ErrLost, nil)
}
