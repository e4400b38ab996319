package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status KEY",
		Short: "Show who holds a key and who waits for it",
		Long: `Show who holds a key and who waits for it. It exits 0 whether the key is held or free.

It is for looking: to act only if a key is free, take it with --no-wait.`,
		Example: "  natslock status orders/42",
		Args:    oneKey,
	}
	t := addTargetAndJSONFlags(cmd)
	cmd.ValidArgsFunction = t.completeKey
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.use(cmd.Context(), func(c *client.Client) error {
			reply, err := c.Call(cmd.Context(), protocol.Request{Op: protocol.OpStatus, Key: args[0]}, nil)
			err = cmp.Or(err, reply.Err())
			t.printReply(reply, err)
			if err != nil || t.json {
				return err
			}
			status := protocol.Status{
				Key: reply.Key, Holders: reply.Holders, Waiters: reply.Waiters, WaiterCount: reply.WaiterCount, TicketCount: reply.TicketCount,
			}
			return printLines(display.Status(status, time.Now())...)
		})
	}
	return cmd
}
