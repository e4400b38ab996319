package rules

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

var update = flag.Bool("update", false, "write what the golden records mean; the records themselves never change")

const goldenRevision = 200

var goldenTime = clock.TimeOf(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))

func exactly(t clock.Time) clock.Interval { return clock.Interval{Early: t, Late: t} }

// goldenRecords returns stored records of each kind. Every later release must read them as this one does.
func goldenRecords(t testing.TB) map[string][]byte {
	files, _ := filepath.Glob("testdata/*.json")
	if len(files) == 0 {
		t.Fatal("there are no golden records")
	}
	records := map[string][]byte{}
	for _, file := range files {
		records[file] = readFile(t, file)
	}
	return records
}

func readFile(t testing.TB, file string) []byte {
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func meaning(record *Record) []byte {
	draft := record.At(exactly(goldenTime))
	refusal, _ := draft.Refusal(Claim{})
	if draft.Admits(Claim{}, Behind("")) {
		refusal = ""
	}
	text, _ := json.MarshalIndent(map[string]any{
		"status": draft.Status("k"), "an attempt meets": refusal, "ttl": record.Lifetime(draft.Now).String(),
		"lease A ended": draft.HowEnded(Selector{Lease: LeaseOf("A")}),
	}, "", "  ")
	return append(text, '\n')
}

func TestGoldenRecordsKeepTheirMeaning(t *testing.T) {
	for file, value := range goldenRecords(t) {
		record, err := Decode(value, goldenRevision)
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		got, wantFile := meaning(record), strings.TrimSuffix(file, ".json")+".want"
		if *update {
			if err := os.WriteFile(wantFile, got, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want := readFile(t, wantFile); !bytes.Equal(got, want) {
			t.Errorf("%s means\n%swant\n%s", file, got, want)
		}
	}
}

func TestGoldenRecordsAreWrittenAsTheyAreRead(t *testing.T) {
	for file, value := range goldenRecords(t) {
		var record Record
		if err := json.Unmarshal(value, &record); err != nil || !bytes.Equal(record.Encode(), value) {
			t.Errorf("%s is written back as\n%s(%v)", file, record.Encode(), err)
		}
	}
}

func TestHistoryIsStoredAsDifferences(t *testing.T) {
	const stored = "A,released,n1.a,6400,5000,101 B,expired,,-64,-20,1 C,forced,n2.b,128,700,-102"
	history := History{
		{Lease: "A", How: protocol.EndedReleased, By: "n1.a", Token: 6400, At: 5000, Revision: 101},
		{Lease: "B", How: protocol.EndedExpired, Token: 6336, At: 4980, Revision: 102},
		{Lease: "C", How: protocol.EndedForced, By: "n2.b", Token: 6464, At: 5680},
	}
	if text, _ := history.MarshalText(); string(text) != stored {
		t.Errorf("it is written as %s", text)
	}
	var read History
	if err := read.UnmarshalText([]byte(stored)); err != nil || !slices.Equal(read, history) {
		t.Errorf("it is read as %+v (%v)", read, err)
	}
}

var unreadable = map[string]string{
	`{"v":2,"holders":"of another shape"}`: "upgrade natslock",
	`hello`:                                "not a lock record",
	`null`:                                 "no format version",
	`{}`:                                   "no format version",
	`{"v":1} {"v":1}`:                      "not a lock record",
	`{"v":1,"holders":[{"lease":"A"}]}`:    "a holder lacks",
	`{"v":1,"holders":[{"lease":"A,B","ends_at":1}]}`:                        "no digest",
	`{"v":1,"holders":[{"lease":"A B","ends_at":1}]}`:                        "no digest",
	`{"v":1,"keep_until":17987615980000000}`:                                 "after the year 2200",
	`{"v":1,"holders":[{"ends_at":1}]}`:                                      "a holder lacks",
	`{"v":1,"ended":"A,released"}`:                                           "an ending has 2 fields",
	`{"v":1,"cancelled":"A,,n1.1,0,x,0"}`:                                    "an ending lacks a number",
	`{"v":1,"queues":[{"id":"a"}]}`:                                          "a queue is empty",
	`{"v":1,"holders":[{"lease":"A","ends_at":1,"place":64}]}`:               "a holder lacks",
	`{"v":1,"holders":[{"lease":"A","ends_at":1,"token":9007199254740992}]}`: "a holder lacks",
}

func TestOtherValuesAreRefusedWithTheReason(t *testing.T) {
	for value, reason := range unreadable {
		if _, err := Decode([]byte(value), 1); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s gives %v, want %q", value, err, reason)
		}
	}
}

// FuzzDecode checks that whatever is read as a record can be shown, changed and written, and read again.
func FuzzDecode(f *testing.F) {
	for _, value := range goldenRecords(f) {
		f.Add(value)
	}
	for value := range unreadable {
		f.Add([]byte(value))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		record, err := Decode(value, goldenRevision)
		if err != nil {
			return
		}
		before := record.Encode()
		draft := record.At(exactly(goldenTime))
		draft.Status("k")
		draft.Refusal(Claim{Shared: true})
		draft.DropStalled()
		draft.Force(draft.MatchForce(Selector{}), "by")
		draft.Grant(Terms{Lease: LeaseOf("new"), TTL: time.Second})
		next := draft.Finish()
		if again, err := Decode(next.Encode(), goldenRevision+1); err != nil || again.Live(LeaseOf("new")) == nil {
			t.Fatalf("%s cannot be read back: %v", next.Encode(), err)
		}
		if ttl := next.Lifetime(draft.Now); ttl < linger {
			t.Fatalf("%s has the TTL %v", next.Encode(), ttl)
		}
		if !bytes.Equal(record.Encode(), before) {
			t.Fatalf("a draft changed its record from %s to %s", before, record.Encode())
		}
	})
}

func TestTheLargestRecordFitsInAMessage(t *testing.T) {
	worst := func(n int) string { return strings.Repeat("\x01", n) } // six bytes each in JSON
	claim := Claim{Owner: worst(protocol.MaxOwnerBytes), Note: worst(protocol.MaxNoteBytes), Shared: true, Slots: protocol.MaxHolders, PID: 1 << 22}
	host, stamp := strings.Repeat("h", 64), strings.Repeat("s", 32)
	draft := (&Record{Version: version, Last: Last{Previous: protocol.Previous{Owner: claim.Owner, Ended: protocol.EndedDisconnected}}}).At(exactly(goldenTime))
	for range protocol.MaxHolders {
		draft.Grant(Terms{
			Claim: claim, Lease: LeaseOf("A"), Sidecar: host, Binding: stamp, Stamp: stamp,
			TTL: protocol.MaxTTL, MaxDuration: protocol.MaxTTL, MinHold: protocol.MaxTTL,
		})
		draft.Cancel(LeaseOf("A"), stamp)
	}
	draft.Ended = draft.Cancelled
	for n := range 100 {
		queue := Queue{ID: stamp + string(rune('A'+n)), Sidecar: host, More: 100_000, MoreSince: goldenTime}
		for range draft.Listable(queue.ID) {
			queue.Waiters = append(queue.Waiters, Waiter{Claim: claim, Since: goldenTime})
		}
		draft.SetQueue(queue)
	}
	if size := len(draft.Finish().Encode()); size > 1<<20-8<<10 {
		t.Errorf("it has %d bytes, and a server takes 1 MiB with the headers", size)
	}
}
