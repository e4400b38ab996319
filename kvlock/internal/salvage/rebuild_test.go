package salvage_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/internal/retention"
)

func TestSalvageKeepsOnlyALastMessageThatStillCounts(t *testing.T) {
	t.Parallel()
	held := fmt.Sprintf(`{"v":1,"holders":[{"lease":"l","token":64,"ends_at":%d}]}`, time.Now().Add(time.Hour).UnixMicro())
	var messages []kvlock.FoundMessage
	add := func(key string, revision uint64, value string, header nats.Header) {
		messages = append(messages, kvlock.FoundMessage{
			Subject: "$KV.locks." + key, Header: header.Get, Value: []byte(value), Revision: revision, Written: time.Now().Add(-time.Minute),
		})
	}
	add("ruled-out", 9, held, nil)
	add("census.1", 16, string(retention.Census{UpTo: 15}.Encode()), nil) // of the revisions 1, 9, 17 and so on
	add("kept", 10, held, nats.Header{"Natslock-Lifetime": {"3600"}})
	add("unlocked", 12, `{"v":1}`, nats.Header{"Natslock-Lifetime": {"10"}})
	add("unlocked", 11, held, nats.Header{"Natslock-Lifetime": {"3600"}})
	add("past-its-lifetime", 13, held, nats.Header{"Natslock-Lifetime": {"30"}, "Nats-TTL": {"3600"}})
	add("past-its-ttl", 14, held, nats.Header{"Nats-TTL": {"30s"}})
	add("also-kept", 15, held, nats.Header{"Nats-TTL": {"1h0m0s"}})
	if got := kvlock.Salvage("locks", nil, messages).Held(); !slices.Equal(got, []string{"also-kept", "kept"}) {
		t.Errorf("the held keys are %q", got)
	}
}
