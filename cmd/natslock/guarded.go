package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/cmd/natslock/internal/guardian"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

const (
	forcePollInterval = 500 * time.Millisecond // how often to check for a forced unlock over NATS, which has no events
	abandonTimeout    = time.Second

	checkTheWork = "Its work may be half done: check it before running it again."
)

// guardedRun is `natslock run` as the guardian process carries it out.
type guardedRun struct {
	*lockRequest
	guard      *guardian.Guardian
	keys, argv []string
	opts       client.Options
	schedule   guardian.Schedule

	client *client.Client
	lock   *client.Lock
}

func (r *guardedRun) underLock(c *client.Client) error {
	r.client = c
	if err := r.take(); err != nil {
		if r.lock != nil && r.opts.Lease == "" { // a retry may have been told of a grant under the user's lease
			r.releaseUnused()
		}
		return r.notObtained(err)
	}
	outcome, err := r.guard.Run(guardian.Job{Argv: r.argv, Env: r.environment(), Lock: r.lock, Schedule: r.schedule})
	switch {
	case errors.Is(err, guardian.ErrSurvivors):
		return survivors(err)
	case err != nil:
		r.releaseUnused()
		return notStarted(err)
	case outcome.Lost != nil:
		r.abandon(outcome.Lost)
		return r.lost(outcome.Lost)
	case outcome.LauncherDied:
		r.abandon(nil)
		return exitWith(outcome.Code)
	default:
		return r.finish(outcome.Code)
	}
}

func (r *guardedRun) take() error {
	err := r.acquire(r.client, r.guard.Wait, r.opts, func(ctx context.Context, opts client.Options) (err error) {
		r.lock, err = r.client.LockAll(ctx, r.keys, opts)
		return err
	})
	if err != nil {
		return err
	}
	for _, grant := range r.lock.Grants() {
		r.printReply(grant.Message, nil)
		if !r.quiet {
			warnOfPrevious(grant)
		}
	}
	return r.lock.Err() // the lock may have ended while a write to the terminal blocked
}

func (r *guardedRun) environment() []string {
	grants, tokens := r.lock.Grants(), map[string]uint64{}
	for _, grant := range grants {
		tokens[grant.Key] = grant.Token
	}
	allTokens, _ := json.Marshal(tokens) // strings and numbers only
	first := grants[slices.IndexFunc(grants, func(g client.Grant) bool { return g.Key == norm.NFC.String(r.keys[0]) })]
	var previous protocol.Ending
	if first.Previous != nil {
		previous = first.Previous.Ended
	}
	// Environ keeps only the last of each name, so a nested run replaces the outer one's.
	return (&exec.Cmd{Env: append(os.Environ(),
		"NATSLOCK_KEY="+first.Key,
		"NATSLOCK_LEASE="+first.Lease,
		"NATSLOCK_TOKEN="+strconv.FormatUint(first.Token, 10),
		"NATSLOCK_PREVIOUS="+string(previous),
		"NATSLOCK_TOKENS="+string(allTokens),
	)}).Environ()
}

func (r *guardedRun) release() error {
	ctx, cancel := context.WithDeadline(context.Background(), r.lock.Deadline())
	defer cancel()
	return r.lock.Unlock(ctx)
}

// releaseUnused unlocks the keys and ends their minimum holds, since the command never started.
// If that fails, they end with their lease.
func (r *guardedRun) releaseUnused() {
	ctx, cancel := context.WithDeadline(context.Background(), r.lock.Deadline())
	defer cancel()
	_ = r.lock.UnlockUnused(ctx)
}

// finish releases the lock. If only the release fails, it keeps the command's code: the work was done under the lock.
func (r *guardedRun) finish(code int) error {
	switch err := r.release(); {
	case errors.Is(err, client.ErrForced):
		return &failure{exitLost, "the lock was removed by force while the command ran", "The command has ended, but another may have run beside it."}
	case err != nil && !errors.Is(err, client.ErrNotHeld):
		say("the lock could not be released, and ends with its lease in %s: %s", display.Span(time.Until(r.lock.Deadline())), plain(err))
	}
	return exitWith(code)
}

// abandon gives up the keys of a command that was cut short. An unlock would tell the next holder that all went well,
// so each key is bound to the connection that is about to close, or else left to expire.
func (r *guardedRun) abandon(lost error) {
	if r.server != "" || errors.Is(lost, client.ErrExpired) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), abandonTimeout)
	defer cancel()
	for _, grant := range r.lock.Grants() {
		_, _ = r.client.Call(ctx, protocol.Request{
			Op: protocol.OpRenew, Key: grant.Key, Lease: grant.Lease, Token: grant.Token,
			Bind: true, TTL: protocol.MillisOf(protocol.MinBoundTTL),
		}, nil)
	}
}

func (r *guardedRun) lost(cause error) error {
	f := &failure{exitLost, fmt.Sprintf("%s; the command was ended", plain(cause)), checkTheWork}
	switch {
	case errors.Is(cause, client.ErrMaxDuration):
		f.advice += " Raise --max-duration if it needs longer."
	case errors.Is(cause, client.ErrExpired):
		f.advice += " " + r.suggest("A longer --ttl rides out longer outages. To find the cause", "doctor")
	}
	return f
}

func survivors(err error) error {
	return &failure{exitLost, "the lock is lost, and " + err.Error(),
		"End them yourself: they may run as another user, or hang on a device."}
}

func notStarted(err error) error {
	if failed, ok := errors.AsType[*guardian.StartError](err); ok {
		return &failure{failed.ExitCode(), err.Error(), failed.Advice()}
	}
	return &failure{code: exitUnavailable, message: err.Error()}
}
