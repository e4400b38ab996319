package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/bench/internal/race"
	"github.com/natslock/natslock/test/bench/internal/system"
)

const help = `Usage, in test/bench: go run . [flags]

Races natslock, etcd and Redis on loopback, all with fsync on every write, and measures natslock at scale.
Markdown goes to standard output. It exits 1 if a system fails or lets two holders in, and 0 for a missed target.

%s`

type part string

const (
	partRace part = "race"

	fewestWaiters, fewestLocks, fewestTickets, fewestEntries, fewestSidecars = 10, 100, 1000, 1000, 3
)

func allParts() []part {
	parts := []part{partRace}
	for _, p := range scaleParts {
		parts = append(parts, p.name)
	}
	return parts
}

type options struct {
	parts            []part
	race             race.Plan
	waiters, locks   int
	tickets, entries int
	sidecars         int
	keys             int
	long             time.Duration
	programs         system.Programs
	docs             string
}

func parseOptions(args []string, stdout io.Writer) (o options, err error) {
	flags := pflag.NewFlagSet("natslock-bench", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() { fmt.Fprintf(stdout, help, flags.FlagUsages()) }
	choices := []func() error{
		choice(flags, "parts", "what to run; tickets stands for all four of its parts", &o.parts, allParts(), nameOf),
		choice(flags, "systems", "the systems to compare", &o.race.Systems, system.Names(), nameOf),
		choice(flags, "nodes", "the sizes of cluster", &o.race.Nodes, []int{1, 3}, nameOf),
		choice(flags, "loads", "the loads of the race", &o.race.Loads, race.Loads(), func(l race.Load) string { return l.Name }),
	}
	o.define(flags)
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	expandTickets(flags.Lookup("parts").Value.(pflag.SliceValue))
	for _, choose := range choices {
		if err := choose(); err != nil {
			return o, err
		}
	}
	if flags.Changed("other-build") || flags.Changed("other-setting") {
		if err := o.addOtherBuild(); err != nil {
			return o, err
		}
	}
	return o, o.check(flags.Args())
}

// expandTickets replaces the word tickets by the parts that are about them.
func expandTickets(parts pflag.SliceValue) {
	var words []string
	for _, word := range parts.GetSlice() {
		if !strings.EqualFold(strings.TrimSpace(word), "tickets") {
			words = append(words, word)
			continue
		}
		for _, p := range allParts() {
			if strings.HasPrefix(string(p), "ticket-") {
				words = append(words, string(p))
			}
		}
	}
	_ = parts.Replace(words) // never fails for strings
}

func (o *options) define(flags *pflag.FlagSet) {
	flags.IntVar(&o.race.Rounds, "rounds", 5, "how many turns each system has at each load")
	flags.DurationVar(&o.race.Turn, "turn", 1500*time.Millisecond, "the measured time of a turn, after a fifth as long to warm up")
	flags.IntVar(&o.waiters, "waiters", 10_000, "the longest queue, which is compared with a tenth of it, and the bound locks; a tenth as many wait on a pool or on each key of a cycle, or observe")
	flags.IntVar(&o.locks, "locks", 250_000, "the most locks held, which are compared with a tenth of them")
	flags.IntVar(&o.keys, "keys", 1_000_000, "how many the parts churn and churn-capped take and release")
	flags.IntVar(&o.tickets, "tickets", protocol.MaxTickets, "the longest queue of tickets; the other loads of tickets are a tenth or a hundredth of it")
	flags.IntVar(&o.entries, "entries", 1_000_000, "how many the history gets, two for each key")
	flags.IntVar(&o.sidecars, "sidecars", 30, "how many share one key in the part crowd")
	flags.DurationVar(&o.long, "long", time.Minute, "how long the parts renewals and soak go on")
	flags.StringVar(&o.docs, "update-docs", "", "put the figures into the README and docs/performance.md of the checkout in this `directory`")
	flags.StringVar(&o.programs.Dir, "dir", os.TempDir(), "where the stores go: a `directory` on a real disk, or fsync costs nothing")
	flags.StringVar(&o.programs.Natslock, "natslock", "", "the natslock `program` (default: built from this checkout)")
	flags.StringVar(&o.programs.OtherBuild, "other-build", "", "a second natslock `program`, which takes turns with the first in the race")
	flags.StringArrayVar(&o.programs.OtherSettings, "other-setting", nil, "a `NAME=VALUE` for the other build, which is then by default the same program")
	flags.StringVar(&o.programs.Etcd, "etcd", "", "the etcd `program` (default: built at the version in go.mod)")
	flags.StringVar(&o.programs.Redis, "redis", "", "the redis-server `program` (default: found on PATH)")
}

func (o *options) addOtherBuild() error {
	if _, err := exec.LookPath(o.programs.OtherBuild); err != nil && (o.programs.OtherBuild != "" || len(o.programs.OtherSettings) == 0) {
		return fmt.Errorf("--other-build needs a natslock program: %w", err)
	}
	if i := slices.IndexFunc(o.programs.OtherSettings, func(s string) bool { return !strings.HasPrefix(s, "NATSLOCK_") || !strings.Contains(s, "=") }); i >= 0 {
		return fmt.Errorf("--other-setting takes a setting such as NATSLOCK_HISTORY=off, not %q", o.programs.OtherSettings[i])
	}
	systems := system.WithOtherBuild(o.race.Systems)
	if o.runs(partRace) && len(systems) == len(o.race.Systems) || !slices.ContainsFunc([]part{partRace, "sets-sparse", "sets-dense"}, o.runs) {
		return errors.New("--other-build needs the part sets-sparse or sets-dense, or the part race and natslock or natslock-nats in --systems")
	}
	o.race.Systems = systems
	return nil
}

func nameOf[T part | system.Name | int](value T) string { return fmt.Sprint(value) }

// choice defines a flag that picks some of all. The function that it returns stores them, once the flags are parsed.
func choice[T any](flags *pflag.FlagSet, flag, usage string, chosen *[]T, all []T, name func(T) string) func() error {
	var names []string
	for _, item := range all {
		names = append(names, name(item))
	}
	given := flags.StringSlice(flag, slices.Clone(names), usage)
	return func() error {
		if len(*given) == 0 {
			*given = []string{""}
		}
		for i, word := range *given {
			if (*given)[i] = strings.ToLower(strings.TrimSpace(word)); !slices.Contains(names, (*given)[i]) {
				return fmt.Errorf("--%s has no %q; choose from %s", flag, word, strings.Join(names, ", "))
			}
		}
		*chosen = slices.DeleteFunc(all, func(item T) bool { return !slices.Contains(*given, name(item)) })
		return nil
	}
}

func (o *options) check(rest []string) error {
	switch {
	case len(rest) > 0:
		return fmt.Errorf("%q is not a flag", rest[0])
	case o.race.Rounds < 1 || o.race.Turn <= 0:
		return errors.New("--rounds and --turn must be above zero")
	case o.waiters < fewestWaiters || o.locks < fewestLocks:
		return fmt.Errorf("--waiters must be %d or more, and --locks %d or more", fewestWaiters, fewestLocks)
	case o.tickets < fewestTickets || o.tickets > protocol.MaxTickets:
		return fmt.Errorf("--tickets must be from %d to %d", fewestTickets, protocol.MaxTickets)
	case o.sidecars < fewestSidecars || o.long < time.Second:
		return fmt.Errorf("--sidecars must be %d or more, and --long 1s or more", fewestSidecars)
	case o.entries < fewestEntries:
		return fmt.Errorf("--entries must be %d or more", fewestEntries)
	case o.runs(partRace) && len(o.race.Cases()) == 0:
		return errors.New("no load runs on those systems and nodes; the load spread needs --nodes 3")
	case o.docs == "":
		return nil
	case !o.runs(partRace) || len(o.race.Loads) < len(race.Loads()) || len(o.race.Nodes) < 2 || !slices.Equal(o.race.Systems, system.Names()):
		return errors.New("--update-docs needs the part race, with every system, load and size of cluster, and no other build")
	}
	if err := checkDocs(o.docs); err != nil {
		return fmt.Errorf("--update-docs: %w", err)
	}
	return nil
}

func (o *options) runs(p part) bool { return slices.Contains(o.parts, p) }

// systems returns those that some part needs.
func (o *options) systems() (names []system.Name) {
	if o.runs(partRace) {
		names = slices.Clone(o.race.Systems)
	}
	if slices.ContainsFunc(o.parts, func(p part) bool { return p != partRace }) {
		names = append(names, system.NatslockSocket)
	}
	return names
}
