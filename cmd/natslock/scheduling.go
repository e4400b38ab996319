package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/text/unicode/norm"

	"github.com/natslock/natslock/cmd/natslock/internal/cmdline"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

// addSchedulingFlags adds the flags that say who goes next, and what they get.
func (r *lockRequest) addSchedulingFlags(flags *pflag.FlagSet) {
	r.grace.Most = protocol.MaxTTL
	flags.Var(wholeNumber[int]{&r.opts.Weight, 1, protocol.MaxHolders}, "weight", "with --slots, take this many of them (default 1)")
	flags.Var(nameList{&r.opts.Pool}, "pool", "take the first of these names that is free, such as rig-1,rig-2")
	flags.Var(wholeNumber[int]{&r.opts.Priority, -protocol.MaxPriority, protocol.MaxPriority}, "priority", "from -100 to 100; a higher one goes first in the queue")
	flags.BoolVar(&r.opts.Supersede, "supersede", false, "end the key's earlier waiter that also has --supersede")
	flags.Var(&r.grace, "grace", "keep the key taken this long after the lock expires or is disconnected")
}

// checkScheduling refuses the combinations of those flags that make no sense.
func checkScheduling(opts client.Options) error {
	queues := opts.Wait > 0 || !opts.NoWait && opts.MaxAttempts == 0 && opts.MinHold == 0
	const needsQueue = "%s needs a place in the queue: give --wait, and neither --no-wait nor --max-attempts"
	switch {
	case opts.Priority != 0 && !queues:
		return usage(needsQueue, "--priority")
	case opts.Supersede && !queues:
		return usage(needsQueue, "--supersede")
	case len(opts.Pool) > protocol.MaxHolders:
		return usage("--pool takes at most %d names, and has %d", protocol.MaxHolders, len(opts.Pool))
	case opts.Pool != nil && opts.Slots+opts.Weight > 0:
		return usage("--pool has one holder for each of its names; leave out --slots and --weight")
	case opts.Pool != nil && opts.Mode == protocol.ModeExclusive:
		return usage("--pool makes a lock shared; to take the whole pool, leave out --pool")
	case opts.Weight > 0 && opts.Slots == 0:
		return usage("--weight is how many slots the lock takes, so it needs --slots")
	case opts.Weight > opts.Slots:
		return usage("--weight must be at most --slots, which is %d", opts.Slots)
	}
	return nil
}

// nameList is a flag of names with commas or line ends between them. Each use adds those that are new.
type nameList struct{ names *[]string }

func (f nameList) Set(text string) error {
	if strings.HasPrefix(text, "-") {
		return errors.New("it looks like a flag; is a shell variable not set?")
	}
	found := false
	for name := range strings.FieldsFuncSeq(text, func(c rune) bool { return c == ',' || c == '\n' }) {
		if name = norm.NFC.String(strings.TrimSpace(name)); name == "" {
			continue
		}
		if found = true; !slices.Contains(*f.names, name) {
			*f.names = append(*f.names, name)
		}
	}
	if !found {
		return errors.New("it has no names; is a shell variable not set?")
	}
	return nil
}

func (f nameList) String() string { return strings.Join(*f.names, ",") }
func (nameList) Type() string     { return cmdline.ListType }
