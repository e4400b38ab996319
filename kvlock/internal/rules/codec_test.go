package rules

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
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

func meaning(stored *record.Record) []byte {
	draft := NewDraft(stored, exactly(goldenTime))
	refusal, _ := draft.Refusal(record.Requester{})
	if draft.Admits(record.Requester{}, Behind("")) {
		refusal = ""
	}
	text, _ := json.MarshalIndent(map[string]any{
		"status": draft.Status("k"), "an attempt meets": refusal, "ttl": draft.Lifetime().String(),
		"lease A ended": draft.HowEnded(Selector{Lease: record.LeaseOf("A")}),
	}, "", "  ")
	return append(text, '\n')
}

func TestGoldenRecordsKeepTheirMeaning(t *testing.T) {
	for file, value := range goldenRecords(t) {
		stored, err := record.Decode(value, goldenRevision)
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		got, wantFile := meaning(stored), strings.TrimSuffix(file, ".json")+".want"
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
		var stored record.Record
		if err := jsonv2.Unmarshal(value, &stored); err != nil || !bytes.Equal(stored.Encode(), value) {
			t.Errorf("%s is written back as\n%s(%v)", file, stored.Encode(), err)
		}
	}
}

// FuzzDecode checks that whatever is read as a record can be shown, changed and written, and read again.
func FuzzDecode(f *testing.F) {
	for _, value := range goldenRecords(f) {
		f.Add(value)
	}
	f.Add([]byte(`{"v":2,"holders":"of another shape"}`))
	f.Add([]byte(laterRecord))
	f.Fuzz(func(t *testing.T, value []byte) {
		stored, err := record.Decode(value, goldenRevision)
		if err != nil {
			return
		}
		before := stored.Encode()
		draft := NewDraft(stored, exactly(goldenTime))
		draft.Status("k")
		draft.Refusal(record.Requester{Shared: true})
		draft.DropOverdue("own")
		draft.Force(draft.MatchForce(Selector{}), Cause{ID: "by"})
		draft.Grant(Terms{Lease: record.LeaseOf("new"), TTL: time.Second})
		next, written := draft.Finish()
		if again, err := record.Decode(written, goldenRevision+1); err != nil || again.ByLease(record.LeaseOf("new")) == nil {
			t.Fatalf("%s cannot be read back: %v", next.Encode(), err)
		}
		if ttl := draft.Lifetime(); ttl < Linger {
			t.Fatalf("%s has the TTL %v", next.Encode(), ttl)
		}
		if !bytes.Equal(stored.Encode(), before) {
			t.Fatalf("a draft changed its record from %s to %s", before, stored.Encode())
		}
	})
}

const laterRecord = `{"v":1,"holders":[{"lease":"A","sidecar":"s","token":64,"ttl_ms":1000,"granted_at":1,"ends_at":1898761600000000,"colour":"red"}],` +
	`"queues":[{"id":"q","sidecar":"s","waiters":[{"since":5,"shape":[1,2]}],"size":3}],"later":{"a":1}}`

func TestAWriteKeepsTheFieldsOfALaterRelease(t *testing.T) {
	stored, err := record.Decode([]byte(laterRecord), goldenRevision)
	if err != nil {
		t.Fatal(err)
	}
	draft := NewDraft(stored, exactly(goldenTime))
	draft.Renew(draft.ByLease("A"), Terms{})
	draft.SetQueue(record.Queue{ID: "own", More: 1, MoreSince: goldenTime})
	_, written := draft.Finish()
	for _, field := range []string{`"colour":"red"`, `"shape":[1,2]`, `"size":3`, `"later":{"a":1}`} {
		if !bytes.Contains(written, []byte(field)) {
			t.Errorf("%s is missing from %s", field, written)
		}
	}
}

// largestDraft has as many holders and waiters as the rules allow, with every text at its limit.
func largestDraft(maxBytes int) *Draft {
	worst := func(n int) string { return strings.Repeat("\x01", n) } // six bytes each in JSON
	who := record.Requester{Owner: worst(protocol.MaxOwnerBytes), Note: worst(protocol.MaxNoteBytes), Shared: true, Slots: protocol.MaxHolders, PID: 1 << 22}
	host, id := strings.Repeat("h", 64), strings.Repeat("s", 32)
	stored := record.Empty()
	stored.Last.Previous = record.Previous{Owner: who.Owner, Ended: record.Disconnected}
	draft := NewDraft(stored, exactly(goldenTime))
	draft.MaxBytes = maxBytes
	for draft.Admits(who, Behind("")) {
		draft.Grant(Terms{
			Requester: who, Lease: record.LeaseOf("A"), Sidecar: host, Binding: id, CreatedBy: id,
			TTL: protocol.MaxTTL, MaxDuration: protocol.MaxTTL, MinHold: protocol.MaxTTL,
		})
		draft.Cancel(record.LeaseOf("A"), id)
	}
	draft.Ended = draft.Cancelled
	for n := range 100 {
		queue := record.Queue{ID: id + string(rune('A'+n)), Sidecar: host, More: 100_000, MoreSince: goldenTime}
		for range MaxListed {
			queue.Waiters = append(queue.Waiters, record.Waiter{Requester: who, Since: goldenTime})
		}
		draft.SetQueue(draft.Shorten(queue))
	}
	return draft
}

func TestTheLargestRecordFitsInAMessage(t *testing.T) {
	const readableAcrossALeafLink = (1<<20 - 4<<10) * 3 / 4 // a read's reply has the record in base64
	for _, limit := range []int{readableAcrossALeafLink, 256 << 10} {
		draft := largestDraft(limit)
		if _, written := draft.Finish(); len(written) > limit || len(written) < limit/2 {
			t.Errorf("with a limit of %d bytes, it has %d holders and %d bytes", limit, len(draft.Holders), len(written))
		}
	}
}

func TestOrdinaryTextsLeaveRoomForEveryHolder(t *testing.T) {
	who := record.Requester{Owner: strings.Repeat("o", protocol.MaxOwnerBytes), Note: strings.Repeat("n", protocol.MaxNoteBytes), Shared: true}
	draft := NewDraft(record.Empty(), exactly(goldenTime))
	for draft.MaxBytes = 700 << 10; draft.Admits(who, Behind("")); {
		draft.Grant(Terms{Requester: who, Lease: "A", TTL: time.Second})
	}
	if len(draft.Holders) != protocol.MaxHolders {
		t.Errorf("there is room for %d", len(draft.Holders))
	}
}
