package main

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// A release sets these with -ldflags.
var version, commit string

var pseudoVersionCommit = regexp.MustCompile(`\b[0-9a-f]{12}$`)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version and the commit",
		Example: "  natslock version",
		Args:    cobra.NoArgs,
		Run:     func(*cobra.Command, []string) { fmt.Println("natslock " + versionLine()) },
	}
}

func versionLine() string {
	release, revision := versionAndCommit()
	return fmt.Sprintf("%s (commit %s, %s %s/%s)", release, revision, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func versionAndCommit() (string, string) {
	builtVersion, builtCommit := fromBuildInfo()
	return cmp.Or(version, builtVersion, "(devel)"), cmp.Or(commit, builtCommit, "unknown")
}

func fromBuildInfo() (version, commit string) {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "", ""
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			commit = setting.Value
		}
	}
	// A module that was downloaded has no checkout, but its pseudo-version ends in the commit.
	return info.Main.Version, cmp.Or(commit, pseudoVersionCommit.FindString(info.Main.Version))
}
