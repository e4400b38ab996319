package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

const incompleteSearch = "some waits may be missing: a sidecar did not answer, or there were too many"

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "why KEY",
		SuggestFor: []string{"explain"},
		Short:      "Say why somebody waits for a key",
		Long: `Say why an owner, or else the first waiter, waits for a key: who holds it, how many are ahead,
and what the holder itself waits for. It finds a deadlock through any sidecars and tickets.

It only reports, and exits 0 whatever it finds.`,
		Example: `  natslock why orders/42
  natslock why orders/42 --owner wf-7`,
		Args: oneKey,
	}
	var owner string
	cmd.Flags().Var(nonEmpty{&owner}, "owner", "the waiter to explain (default the first)")
	t := addTargetAndJSONFlags(cmd)
	cmd.ValidArgsFunction = t.completeKey
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.use(cmd.Context(), func(c *client.Client) error {
			reply, err := c.Explain(cmd.Context(), args[0], owner)
			if t.printReply(reply, err); err != nil || t.json {
				return err
			}
			if err = printLines(append(display.Why(reply.Reply, time.Now()), t.howToFree(reply.Reply)...)...); reply.Incomplete {
				say("%s", incompleteSearch)
			}
			return err
		})
	}
	return cmd
}

// howToFree returns the commands that would end the wait of an explain.
func (t *target) howToFree(r protocol.Reply) (lines []string) {
	if len(r.Holders) == 0 {
		return nil
	}
	i := slices.IndexFunc(r.Holders, func(h protocol.Holder) bool { return len(r.Chain) > 0 && h.Owner == r.Chain[0].HeldBy && h.Ended == "" })
	if r.Deadlock {
		last := r.Chain[len(r.Chain)-1]
		lines = append(lines, t.suggest("To break the cycle, end one wait", "cancel", display.Word(last.Key), "--owner", display.Word(last.Owner)))
	}
	holder := r.Holders[max(i, 0)]
	purpose := "To free it"
	if holder.Ended == "" {
		purpose = "To free it, stop the work of " + display.Owner(holder.Owner) + ", then run"
	}
	return append(lines, t.suggest(purpose, "unlock", display.Word(r.Key), "--force", "--token", fmt.Sprint(holder.Token)))
}
