package sim

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"testing"
)

// A plain go test runs quickSeeds. CI runs enoughSeeds, which must meet everything that checkReach lists.
const quickSeeds, enoughSeeds = 200, 1000

var (
	seeds    = flag.Uint64("seeds", quickSeeds, "how many seeds to run")
	from     = flag.Uint64("from", 1, "the first seed")
	step     = flag.Uint64("step", 1, "the gap between seeds; 10 runs only those with tickets, or with -from 2 those with scheduling, or with -from 4 sets")
	seed     = flag.Uint64("seed", 0, "run only this seed, and print each step")
	failures = flag.Int("failures", 1, "stop after this many seeds have failed")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // the simulation makes much garbage, and keeps little
	m.Run()
}

func TestSeeds(t *testing.T) {
	t.Parallel()
	totals := Totals{}
	if *seed != 0 {
		if err := Run(*seed, totals, os.Stdout); err != nil {
			t.Fatal(err)
		}
		return
	}
	failed := 0
	for s := *from; s < *from+*seeds**step && failed < *failures; s += *step {
		if err := Run(s, totals, nil); err != nil {
			failed++
			t.Errorf("seed %d: %v\nreplay: go test ./kvlock/internal/sim -run TestSeeds -seed %[1]d", s, err)
		}
	}
	if failed == 0 && *seeds >= enoughSeeds && *step == 1 {
		checkReach(t, totals)
	}
}

// checkReach fails if the seeds have stopped meeting something, since they would then pass for nothing.
func checkReach(t *testing.T, totals Totals) {
	wanted := []string{
		"fault: clock skew", "store: a late write landed", "store: a stale read", "store: a stale refusal",
		"store: a record met near its TTL", "driver: requests to yield", "driver: pauses of hints",
		"grants beside another", "grants beside 64 others",
		"lock: success", "lock: held", "lock: min_hold", "lock: repeated", "lock: cancelled", "lock: error", "lock: no answer",
		"lock: after released", "lock: after expired", "lock: after disconnected", "lock: after forced",
		"unlock: success", "unlock: not_held", "unlock: error", "renew: success", "renew: not_held", "renew: error",
		"force_unlock: success", "force_unlock: not_held", "force_unlock: error", "status: success",
		"cancel: success", "cancel: by prefix", "clients: retried steps", "lock: too short for its link",
		"lock: pending", "await: pending", "await: after released", "await: repeated", "await: timeout", "await: cancelled", "await: not_held", "await: error",
		"tickets: notices", "tickets: repeated steps", "tickets: dead workflows", "tickets: missed turns", "tickets: pages read",
		"lock: superseded", "await: superseded", "lock: grace", "grants of a member beside another", "status: waited for a change",
		"fences above their token", "renew: cut short", "renew: moved the hard end", "preempted: lock", "preempted: await", "preempted: renew", "preempted: status", "preempted: had to be",
		"sets: lock", "sets: await", "sets: renew", "sets: unlock", "sets: cancel", "fault: half a batch",
		"sets: writes while a ticket keeps a key", "sets: writes while a waiter keeps a key",
		"recorded: granted", "recorded: ended", "recorded: gave_up", "recorded: gap",
		"lost: expired", "lost: unreachable", "lost: forced", "lost: released", "lost: rebound",
	}
	for _, kind := range faultKinds {
		wanted = append(wanted, "fault: "+string(kind))
	}
	for _, name := range wanted {
		if totals[name] == 0 {
			t.Errorf("no seed met %q", name)
		}
	}
	var table bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		fmt.Fprintf(&table, "\n%10d  %s", totals[name], name)
	}
	t.Logf("%d seeds:%s", *seeds, &table)
}

// These seeds meet what few others do.
func TestRareSeeds(t *testing.T) {
	t.Parallel()
	for _, s := range []uint64{
		33378, 55745, 56139, 82363, 85943, // two tries of one write that the record shows only in part, and leases shorter than their trip
		2596, 3058, // a renewal at the hard end
		23323, 457543, // a renewal of a short lease that names no TTL
		76222,                  // a status as a renewal lands at the lease's end
		116683, 156823, 594803, // a waiter whose grant runs out on its way back
		226953, 604548, // a renewal of a bound grant whose sidecar is cut off
		302469, 325557, // a sidecar that sees nothing of a failover
		458481,         // a repeat that collects a ticket while its workflow sleeps
		618158,         // a paused sidecar that renews for a connection that it has lost
		658214, 939914, // a request to yield that is on its way as a driver is dropped
		686351, // a repeat of a ticket in the last moment of its grant
		868922, // an unlock whose ending the record has forgotten
		878522, // the write of an expiry that gets no answer
		916693, // a short wait at the back of a crowd
		22504,  // a set's await whose key sends a notice before it has been read
		4954,   // an attempt that is due at once, beside a set that needs a read
		61054,  // a set and a waiter that a paused sidecar receives in one instant
		74004,  // a repeat of a set whose lease has expired on one key, and is in its clock margin on another
		71204,  // sets on a far sidecar, which need parts that the folds between theirs do not
		93704,  // sidecars that each have wanted one key of a set for longer than the other
		138404, // an unlock of a set that has expired on one key, and not yet on another by a slower clock
		237294, // a set that is refused by the holder of one key, whose token is also that of a grant on its other
		227578, // a watched lease whose notice is brief, on a sidecar whose clock has had long to fall behind
		199526, // a far sidecar among near ones that keep no idle driver
		311254, // a bound set whose connection closes after a renewal that only one key has seen
		270502, // a waiter with preempt behind a dead sidecar's waiter
		330444, // a set whose first key writes again and again while its others wait to, with one I/O at a time
		443954, // a repeat that binds a set which has lost one key, and is about to expire on the other
		9984,   // a set whose one key writes while another waits to read, with one I/O at a time
		469910, // a dead sidecar's grant of the default TTL
	} {
		if err := Run(s, Totals{}, nil); err != nil {
			t.Errorf("seed %d: %v", s, err)
		}
	}
}

func TestSeedReplaysExactly(t *testing.T) {
	t.Parallel()
	for s := range uint64(30) {
		var first, second bytes.Buffer
		traced, untraced := Totals{}, Totals{}
		_, _, _ = Run(s, Totals{}, &first), Run(s, traced, &second), Run(s, untraced, nil) // TestSeeds judges them
		if first.Len() == 0 || !bytes.Equal(first.Bytes(), second.Bytes()) || !maps.Equal(traced, untraced) {
			t.Errorf("seed %d ran in two ways", s)
		}
	}
}
