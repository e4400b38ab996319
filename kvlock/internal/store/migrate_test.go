package store

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/test/natstest"
	kit "github.com/natslock/natslock/test/testkit"
)

// oldBucket makes a bucket as the releases before format 3 did, and returns how they wrote to it.
func oldBucket(t *testing.T, nc *nats.Conn, replicas int) (*Store, func(name, value string, ttl time.Duration)) {
	s := kit.Must(New(nc, "b", ""))
	config := s.settings(replicas, 1000)
	config.MaxMsgSize, config.Metadata = 0, nil
	kit.Must(s.js.CreateStream(t.Context(), config))
	return s, func(name, value string, ttl time.Duration) {
		kit.Must(s.js.Publish(t.Context(), s.keyPrefix+name, []byte(value), jetstream.WithMsgTTL(ttl)))
	}
}

func TestWhatEndedBeforeTheMigrationStaysEnded(t *testing.T) {
	t.Parallel()
	single := natstest.Start(t)
	s, put := oldBucket(t, single.Connect(), 1)
	kit.Must(s.nc.SubscribeSync(s.hintRoot() + "*." + copyTopic.subject(questionPrefix, Everybody))) // a sidecar of another bucket with this name
	put("ticket.held.o", "entry", day)
	put("held", "holder", day)
	put("ended", "holder", day)
	put("ended", "free", time.Second)
	put("ends-later", "holder", day)
	put("ends-later", "renewed", day)
	natstest.WaitFor(t, "the free record to expire", func() bool { return kit.Must(s.fetchState(t.Context())).stream.CachedInfo().State.Msgs == 3 })
	if _, err := s.Refresh(t.Context()); !errors.Is(err, ErrOldFormat) {
		t.Fatalf("the old bucket opened with %v", err)
	}
	kit.Check(s.Migrate(t.Context()))
	kit.Must(s.Refresh(t.Context()))
	go s.Sweep(t.Context())
	kit.Must(s.Write(t.Context(), Write{Key: "ends-later", Value: []byte("free"), Expect: expectValue(t, s, "ends-later", "renewed"), TTL: time.Second}))
	awaitGone(t, s, "ends-later")

	single.Crash()
	lastMessage(t, s, "held")
	expectValue(t, s, "ended", "")
	expectValue(t, s, "ends-later", "")
	entry := kit.Must(s.ReadParts(t.Context(), "held", []record.PartName{{Kind: "ticket", ID: "o"}}))[0]
	if record := expectValue(t, s, "held", "holder"); string(entry.Value) != "entry" || entry.Revision > record {
		t.Errorf("the entry is %q at revision %d, and its record at %d", entry.Value, entry.Revision, record)
	}
	if lifetime := termsOf(lastMessage(t, s, "held").Header).Lifetime; lifetime < day-time.Minute || lifetime > day+time.Second {
		t.Errorf("a value with a day left has %v", lifetime)
	}
}

func TestAMigrationWaitsForOlderSidecars(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	nc := cluster.Servers[0].Connect()
	s, put := oldBucket(t, nc, 3)
	put("held", "holder", day)
	older := kit.Must(nc.SubscribeSync(kit.Must(s.Describe(t.Context())).HintPrefix + peersSubject))
	kit.Fails(t, s.Migrate(t.Context()), "still running")
	kit.Check(older.Unsubscribe())

	kit.Must(nc.SubscribeSync("natslock.>")) // is no sidecar
	natstest.WaitFor(t, "the migration", func() bool { return s.Migrate(t.Context()) == nil })
	natstest.WaitFor(t, "the bucket", func() bool {
		_, err := s.Refresh(t.Context())
		return err == nil
	})
	expectValue(t, s, "held", "holder")
}
