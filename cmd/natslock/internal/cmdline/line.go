// Package cmdline finds the slips in a command line that a flag parser accepts, or reports without their cause.
//
// `natslock run` takes any number of keys, so a word that was meant for a flag would otherwise become a second key,
// shared by every job with the same slip.
package cmdline

import (
	"io"
	"slices"

	"github.com/spf13/pflag"
)

// Line is the words after a command's name, split as the flag parser splits them.
type Line struct {
	known *pflag.FlagSet

	words     []string    // all before the --
	args      []string    // those words that are neither a flag nor its value
	flags     []givenFlag // in order
	hasDash   bool        // there is a --
	malformed bool        // the parser refuses a word; args and flags stop before it
}

// givenFlag is one use of a flag.
type givenFlag struct {
	*pflag.Flag
	value      string
	argsBefore int // also the index in Line.args of the next argument
}

func isSwitch(f *pflag.Flag) bool { return f.NoOptDefVal != "" }

// Read splits words, and sets none of the flags.
func Read(known *pflag.FlagSet, words []string) Line {
	line := Line{known: known, words: words}
	if dash := slices.Index(words, "--"); dash >= 0 {
		line.words, line.hasDash = words[:dash], true
	}
	parser := pflag.NewFlagSet("", pflag.ContinueOnError)
	parser.SetOutput(io.Discard)
	parser.AddFlagSet(known)
	line.malformed = parser.ParseAll(words, func(flag *pflag.Flag, value string) error {
		line.flags = append(line.flags, givenFlag{flag, value, parser.NArg()})
		return nil
	}) != nil
	line.args = parser.Args()
	if dash := parser.ArgsLenAtDash(); dash >= 0 {
		line.args = line.args[:dash]
	}
	return line
}

// MayLackDash reports whether the line looks like a key and a command with no -- between them.
func (l Line) MayLackDash() bool { return !l.hasDash && len(l.args) > 1 }

// HelpFollowsCommand reports whether -h or --help comes after two or more arguments, as in `run backup df -h`.
// It was then probably meant for the second of them.
func (l Line) HelpFollowsCommand() bool {
	return slices.ContainsFunc(l.flags, func(f givenFlag) bool { return f.Name == "help" && f.argsBefore > 1 })
}

// AsksForHelp reports whether the line has -h or --help.
func (l Line) AsksForHelp() bool {
	return slices.ContainsFunc(l.flags, func(f givenFlag) bool { return f.Name == "help" })
}
