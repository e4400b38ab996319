// Natslock runs the lock sidecar, and takes, releases and shows locks from a shell.
package main

import (
	"os"

	"github.com/spf13/cobra"
)

func main() {
	if newRootCommand().Execute() != nil {
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{Use: "natslock", SilenceUsage: true}
	root.AddCommand(newVersionCommand())
	return root
}
