package protocol_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/natslock/natslock/protocol"
)

func TestHistoryFieldsThatMakeNoSenseAreRefusedByName(t *testing.T) {
	const noon = `"2027-03-14T12:00:00Z"`
	for fields, name := range map[string]string{
		`"key":"k","prefix":"p"`:              "prefix",
		`"at":` + noon:                        "at",
		`"key":"k","follow":"c","at":` + noon: "at",
		`"follow":"c","after":"n"`:            "after",
		`"wait_ms":5`:                         "wait_ms",
		`"until":"2027-03-14T12:30:00+01:00","since":` + noon: "until",
		`"since":"2027-03-14T12:00:00"`:                       "since",
		`"since":"0001-01-01T00:00:00Z"`:                      "since",
		`"until":1805025600`:                                  "until",
		`"lease":"l"`:                                         "lease",
	} {
		mustRefuse(t, `{"op":"history",`+fields+`}`, name)
	}
	mustRefuse(t, `{"op":"explain","owner":"o"}`, "key")
}

func TestATimeKeepsItsZone(t *testing.T) {
	request, err := protocol.ParseRequest([]byte(`{"key":"k","at":"2027-03-14T02:10:00.5+01:00"}`), protocol.OpHistory)
	if want := time.Date(2027, 3, 14, 1, 10, 0, 5e8, time.UTC); err != nil || !request.At.Equal(want) {
		t.Fatalf("got %v and %v, want %v", request.At, err, want)
	}
}

func TestZerosThatAnswerTheQuestionAreWritten(t *testing.T) {
	text, err := json.Marshal(protocol.Reply{Entries: []protocol.Entry{{Event: protocol.EventGranted}}, Chain: []protocol.Link{}})
	for _, want := range []string{`"queued_ms":0`, `"deadlock":false`, `"chain":[]`} {
		if !strings.Contains(string(text), want) {
			t.Errorf("%s (%v) lacks %s", text, err, want)
		}
	}
}
