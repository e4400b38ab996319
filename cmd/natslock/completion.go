package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/sidecar/client"
)

// Bounds on what a press of Tab may cost.
const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 200
)

func newCompletionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish"}
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a script that completes commands, flags and keys in a shell",
		Example: `  source <(natslock completion bash)    # in ~/.bashrc; needs the bash-completion package
  source <(natslock completion zsh)     # in ~/.zshrc, after compinit
  natslock completion fish | source     # in ~/.config/fish/config.fish`,
		ValidArgs: shells,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || !slices.Contains(shells, args[0]) {
				return errors.New("name one shell: bash, zsh or fish")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch args[0] {
			case "bash":
				return cmd.Root().GenBashCompletionV2(os.Stdout, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(os.Stdout)
			default:
				return cmd.Root().GenFishCompletion(os.Stdout, true)
			}
		},
	}
}

// completeKey offers the keys that are in use. Other people name them, and a shell may expand what it is offered,
// so only plain words are.
func (t *target) completeKey(cmd *cobra.Command, _ []string, typed string) (keys []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	t.json = false
	t.neverRetry()
	_ = t.use(ctx, func(c *client.Client) error {
		found, err := listQuery{Filter: client.Filter{Prefix: typed}, limit: maxCompletions}.read(ctx, c)
		for _, lock := range found.locks {
			if display.Word(lock.Key) == lock.Key {
				keys = append(keys, lock.Key)
			}
		}
		return err
	})
	return keys, cobra.ShellCompDirectiveNoFileComp
}
