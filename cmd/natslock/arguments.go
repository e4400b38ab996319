package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/natslock/natslock/cmd/natslock/internal/cmdline"
	"github.com/natslock/natslock/cmd/natslock/internal/display"
)

var errNoDash = errors.New("put -- between the key and the command, as in: natslock run backup -- ./backup.sh")

// joinLists returns args with a list that was typed with spaces, and no quotes, as one word.
func joinLists(root *cobra.Command, args []string) []string {
	if cmd, _, _ := root.Find(args); len(args) > 0 && args[0] == cmd.Name() && cmd.Flags().Lookup("pool") != nil {
		return append(args[:1:1], cmdline.JoinLists(cmd.Flags(), args[1:])...)
	}
	return args
}

// readLine finds the command that args name, and refuses the slips that cobra would accept. It must run before cobra
// does, because cobra answers -h before it looks at the arguments.
func readLine(root *cobra.Command, args []string) (*cobra.Command, cmdline.Line, error) {
	cmd, words, _ := root.Find(args) // cobra reports an unknown command itself
	cmd.InitDefaultHelpFlag()
	line := cmdline.Read(cmd.Flags(), words)
	isRun := cmd.Name() == "run"
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		switch {
		case cmd == root && len(words) > 0 && !strings.HasPrefix(words[0], "-"): // the flag is for a mistyped command
			return noSuchCommand(root, words)
		case isRun && line.MayLackDash(): // the flag was probably meant for the user's command
			return fmt.Errorf("%w; %w", err, errNoDash)
		default:
			return line.Explain(err)
		}
	})
	switch {
	case cmd == root || cmd.Name() == "help":
		return cmd, line, nil
	case line.HelpFollowsCommand() && (isRun || cmd.Name() == "lock"):
		return cmd, line, errNoDash
	case line.AsksForHelp():
		return cmd, line, nil
	default:
		return cmd, line, line.CheckArgs()
	}
}

// blameLineEnds adds the cause to a failure of a line from a script or crontab that was saved on Windows.
func blameLineEnds(args []string, err error) error {
	if f, ok := errors.AsType[*failure](err); ok && len(args) > 0 && strings.HasSuffix(args[len(args)-1], "\r") {
		f.advice = "The command line ends with a carriage return: convert the file that it is in from Windows line ends (CRLF) to LF."
	}
	return err
}

func oneKey(_ *cobra.Command, args []string) error {
	switch len(args) {
	case 0:
		return errors.New("give one key, such as orders/42")
	case 1:
		return nil
	default:
		return fmt.Errorf("give one key, such as orders/42, and not also %q; quote a key that has spaces", args[1])
	}
}

// oneKeyAndNoCommand checks the arguments of `lock`, which is easily taken for `run`.
func oneKeyAndNoCommand(cmd *cobra.Command, args []string) error {
	dash := cmd.ArgsLenAtDash()
	if dash <= 0 || dash == len(args) {
		return oneKey(cmd, args)
	}
	return fmt.Errorf("lock runs no command; use: natslock run %s -- %s", shellWords(args[:dash]), shellWords(args[dash:]))
}

func shellWords(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = display.Word(arg)
	}
	return strings.Join(words, " ")
}

// keysAndCommand checks the arguments of `run`.
func keysAndCommand(cmd *cobra.Command, args []string) error {
	switch dash := cmd.ArgsLenAtDash(); {
	case dash < 0:
		return errNoDash
	case dash == 0:
		return errors.New("give a key before --, as in: natslock run backup -- ./backup.sh")
	case dash == len(args):
		return errors.New("give a command after --")
	}
	return nil
}
