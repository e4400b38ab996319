package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

// listPageSize is how many keys one request asks for.
const listPageSize = 500

func newListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [PREFIX]",
		Aliases: []string{"ls"},
		Short:   "List the locks that are held or waited for",
		Long: `List the locks that are held or waited for, in key order, with a row for each holder.

With --json it prints one reply a line, for each page that it asks for.`,
		Example: `  natslock list
  natslock list orders/ --owner wf-7`,
	}
	req := protocol.Request{Op: protocol.OpList}
	addPrefix(cmd, &req.Prefix)
	cmd.Flags().Var(nonEmpty{&req.Owner}, "owner", "only locks that this owner holds")
	cmd.Flags().Var(whole[int]{&req.Limit, 1, math.MaxInt32}, "limit", "show at most this many keys (default all)")
	cmd.Flags().StringVar(&req.After, "after", "", "only keys that sort after this `key`")
	t := addTargetAndJSONFlags(cmd)
	cmd.ValidArgsFunction = t.completeKey
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return t.use(cmd.Context(), func(c *client.Client) error {
			locks, next, err := t.list(cmd.Context(), c, req)
			if err != nil || t.json {
				return err
			}
			return printList(locks, next)
		})
	}
	return cmd
}

// addPrefix takes a prefix of keys as a flag or as the only argument.
func addPrefix(cmd *cobra.Command, prefix *string) {
	cmd.Flags().StringVar(prefix, "prefix", "", "only keys that begin with this `text`; the same as PREFIX")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > 1 || len(args) == 1 && *prefix != "":
			return errors.New("give at most one prefix, such as orders/; it takes no wildcards")
		case len(args) == 1:
			*prefix = args[0]
		}
		if strings.ContainsFunc(*prefix, unicode.IsControl) {
			return fmt.Errorf("no key can begin with %q, since it has a control character", *prefix)
		}
		return nil
	}
}

// list reads pages until it has req.Limit keys, or all of them if that is 0. next is empty if there are no more.
func (t *target) list(ctx context.Context, c *client.Client, req protocol.Request) (locks []protocol.Status, next string, err error) {
	for wanted := cmp.Or(req.Limit, math.MaxInt); ; req.After = next {
		req.Limit = min(wanted-len(locks), listPageSize)
		page, err := t.ask(ctx, c, req)
		locks, next = append(locks, page.Locks...), page.Next
		if err != nil || next == "" || len(locks) >= wanted {
			return locks, next, err
		}
	}
}

func printList(locks []protocol.Status, next string) error {
	if len(locks) == 0 {
		tell("no locks")
		return nil
	}
	err := printLines(display.List(locks, time.Now())...)
	if next != "" {
		say("there may be more: add --after %s", display.Word(next))
	}
	return err
}
