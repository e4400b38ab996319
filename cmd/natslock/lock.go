package main

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/cmd/natslock/internal/guardian"
	"github.com/natslock/natslock/sidecar/client"
)

func newLockCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lock KEY",
		Short: "Take a lock that outlives this command, and print its lease",
		Long: `Take a lock that outlives this command, and print its lease.

It lasts until it is unlocked, from any host, or until --ttl or --max-duration runs out;
one of the two is required. Nothing renews it. To guard one command, use "natslock run".`,
		Example: `  lease=$(natslock lock orders/42 --max-duration 5m)
  natslock unlock orders/42 --lease "$lease"`,
		Args: oneKeyAndNoCommand,
	}
	r := addLockFlags(cmd, "the lock ends after this long unless it is renewed (default --max-duration)")
	cmd.ValidArgsFunction = r.completeKey
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if !r.ttl.Given && !r.maxDuration.Given {
			return usage("say how long the lock may last, with --max-duration or --ttl, such as --max-duration 5m")
		}
		opts, err := r.options(os.Getpid())
		if err != nil {
			return err
		}
		ctx := guardian.Interruptible()
		return r.use(ctx, func(c *client.Client) error { return r.lock(ctx, c, args[0], opts) })
	}
	return cmd
}

func (r *lockRequest) lock(ctx context.Context, c *client.Client, key string, opts client.Options) error {
	erase := r.showWaiting(c, &opts)
	grant, err := c.Acquire(ctx, key, opts)
	erase()
	if err != nil {
		return r.notObtained(cmp.Or(context.Cause(ctx), err))
	}
	if err := r.handOver(ctx, grant); err != nil {
		if !grant.Repeated || opts.Lease == "" { // nobody has learnt of this grant
			_, _ = c.Unlock(context.WithoutCancel(ctx), grant.Ref())
		}
		return err
	}
	if !r.quiet {
		tellOfPrevious(grant)
		tell("locked %s for %s with token %d", grant.Key, display.Span(grant.Remaining.Duration()), grant.Token)
	}
	return nil
}

func (r *lockRequest) handOver(ctx context.Context, grant client.Grant) error {
	signal.Ignore(syscall.SIGPIPE)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case r.json:
		return printLines(display.JSON(grant.Raw))
	case isTerminal(os.Stdout) || strings.ContainsFunc(grant.Lease, unicode.IsControl):
		return printLines(display.Text(grant.Lease))
	default:
		return printLines(grant.Lease) // a script passes it to unlock, so an invisible character must stay
	}
}
