package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/sidecar/client"
)

func newCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel KEY",
		Short: "End the waits of an owner or a lease",
		Long: `End the waits of an owner or a lease for a key, on every sidecar. It never releases a lock.

It exits 0 whether or not anything was waiting.`,
		Example: `  natslock cancel orders/42 --owner wf-7
  natslock cancel orders/42 --lease "$lease"`,
		Args: oneKey,
	}
	var ref client.Ref
	cmd.Flags().Var(nonEmpty{&ref.Owner}, "owner", "the owner that waits")
	cmd.Flags().Var(nonEmpty{&ref.Lease}, "lease", "the lease that waits, as given to lock or run")
	t := addTargetAndJSONFlags(cmd)
	cmd.ValidArgsFunction = t.completeKey
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if ref.Key = args[0]; ref.Lease+ref.Owner == "" {
			return usage("say whose wait it is, with --owner or --lease")
		}
		return t.use(cmd.Context(), func(c *client.Client) error { return t.cancel(cmd.Context(), c, ref) })
	}
	return cmd
}

func (t *target) cancel(ctx context.Context, c *client.Client, ref client.Ref) error {
	reply, err := c.Cancel(ctx, ref)
	t.printReply(reply, err)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return &failure{exitUnavailable, "the sidecar is too old to cancel a wait", "Upgrade it, or stop the process that waits."}
	case err != nil:
		return err
	case reply.Cancelled:
		tell("cancelled the wait for %s", ref.Key)
	default:
		tell("no wait for %s was found; any on another sidecar is cancelled", ref.Key)
	}
	if len(reply.Holders) > 0 && !t.json {
		say("%s is still held by %s, since cancel never releases a lock", ref.Key, display.Owners(reply.Holders))
		advise("To release it, use unlock in place of cancel.")
	}
	return nil
}
