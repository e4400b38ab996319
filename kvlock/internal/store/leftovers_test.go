package store

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/retention"
	"github.com/natslock/natslock/test/natstest"
	kit "github.com/natslock/natslock/test/testkit"
)

const day = 24 * time.Hour

// writeInTurn gives a key one value for each lifetime, and returns the last revision.
func writeInTurn(t *testing.T, s *Store, key string, lifetimes ...time.Duration) (revision uint64) {
	for _, lifetime := range lifetimes {
		revision = kit.Must(s.Write(t.Context(), Write{Key: key, Value: []byte(lifetime.String()), Expect: revision, TTL: lifetime}))
	}
	return revision
}

// lastMessage returns what the server has under a name, whether it counts or not.
func lastMessage(t *testing.T, s *Store, name string) (last *jetstream.RawStreamMsg) {
	natstest.WaitFor(t, "a read", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var err error
		last, err = s.state.Load().stream.GetLastMsgForSubject(ctx, s.keyPrefix+name)
		return err == nil || errors.Is(err, jetstream.ErrMsgNotFound)
	})
	return last
}

func awaitGone(t *testing.T, s *Store, names ...string) {
	for _, name := range names {
		natstest.WaitFor(t, name+" to leave the server", func() bool { return lastMessage(t, s, name) == nil })
	}
}

func expectValue(t *testing.T, s *Store, key, want string) (revision uint64) {
	t.Helper()
	value, revision, err := s.Read(t.Context(), key)
	if string(value) != want || (revision == 0) != (want == "") || err != nil {
		t.Fatalf("%s reads as %q at revision %d (%v), want %q", key, value, revision, err, want)
	}
	return revision
}

// fillBlockFile writes over the key "filler" until the server has begun another block file.
func fillBlockFile(t *testing.T, s *Store, revision uint64) uint64 {
	for range 7 {
		revision = kit.Must(s.Write(t.Context(), Write{Key: "filler", Value: make([]byte, 700_000), Expect: revision, TTL: day}))
	}
	return revision
}

func TestALongValueThatWasReplacedStaysGoneAfterACrash(t *testing.T) {
	t.Parallel()
	single := natstest.Start(t)
	s, paused := openStore(t, single.Connect()), openStore(t, single.Connect())
	writeInTurn(t, s, "held", day)
	granted, short := writeInTurn(t, paused, "forced", day, day), writeInTurn(t, s, "after-short", 40*time.Second)
	entry := record.PartWrite{Name: record.PartName{Kind: "ticket", ID: "o"}, Value: []byte("waits"), TTL: 30 * day}
	queued := kit.Must(s.Write(t.Context(), Write{Key: "ticket", Value: []byte("one"), TTL: day, Parts: []record.PartWrite{entry}}))

	// The ends go into a block file of their own, which the server deletes once they are cleared.
	filler := fillBlockFile(t, s, 0)
	end := func(key string, revision uint64, lifetime time.Duration) uint64 {
		return kit.Must(s.Write(t.Context(), Write{Key: key, Value: []byte("free"), Expect: revision, TTL: lifetime}))
	}
	end("forced", granted, time.Second)
	end("after-short", end("after-short", short, day), time.Second)
	end("ticket", queued, time.Second)
	kit.Check(s.ClearParts(t.Context(), []Stored{{Name: "ticket.ticket.o", Revision: queued - 1}}))
	end("filler", fillBlockFile(t, s, filler), time.Second)
	sweeping, stop := context.WithCancel(t.Context())
	go s.Sweep(sweeping)
	awaitGone(t, s, "filler", "forced", "after-short", "ticket", "ticket.ticket.o")
	stop()

	for range 2 {
		single.Crash()
		if back := lastMessage(t, s, "forced"); back == nil || back.Sequence != granted {
			t.Fatalf("the server has not brought the grant back, so this test shows nothing: %v", back)
		}
		lastMessage(t, paused, "held")
		if _, err := paused.Write(t.Context(), Write{Key: "forced", Value: []byte("renewed"), Expect: granted, TTL: day}); !errors.Is(err, ErrRefused) {
			t.Errorf("a write over the grant that is back gave %v", err)
		}
		for _, reader := range []*Store{s, paused, openStore(t, s.nc)} {
			for _, key := range []string{"forced", "after-short", "ticket"} {
				expectValue(t, reader, key, "")
			}
			expectValue(t, reader, "held", day.String())
			if parts := kit.Must(reader.ReadParts(t.Context(), "ticket", []record.PartName{entry.Name})); parts[0].Revision != 0 {
				t.Errorf("the entry is back with %q", parts[0].Value)
			}
			kit.Check(reader.Values(t.Context(), func(v Stored) {
				if _, isShard := shardNumber(v.Name); len(v.Value) > 0 && v.Name != "held" && !isShard {
					t.Errorf("a scan finds %s with %q", v.Name, v.Value)
				}
			}))
		}
	}
	kit.Check(paused.takeCensus(t.Context()))
	expectValue(t, openStore(t, s.nc), "forced", "") // a later census does not take it for live
	writeInTurn(t, s, "forced", time.Minute)
}

func TestOnlyShortValuesHaveATTLAndAllHaveTheSame(t *testing.T) {
	t.Parallel()
	s := openStore(t, natstest.Start(t).Connect())
	const brief, usual = 11 * time.Second, 41 * time.Second
	for key, c := range map[string]struct {
		lifetimes []time.Duration
		ttl       time.Duration
	}{
		"held": {[]time.Duration{usual}, retention.ShortTTL}, "free": {[]time.Duration{usual, brief}, retention.ShortTTL},
		"long": {[]time.Duration{day}, 0}, "after-long": {[]time.Duration{day, brief, usual}, 0}, "mixed": {[]time.Duration{usual, day, brief}, 0},
	} {
		writeInTurn(t, s, key, c.lifetimes...)
		if ttl := termsOf(lastMessage(t, s, key).Header).TTL; ttl != c.ttl {
			t.Errorf("%s has the TTL %v", key, ttl)
		}
	}
}

func TestALeftoverReadsAsMissingAndIsWrittenOverAsIfItWere(t *testing.T) {
	t.Parallel()
	nc := natstest.Start(t).Connect()
	writer, other := openStore(t, nc), openStore(t, nc)
	writeInTurn(t, writer, "own", time.Second)
	writeInTurn(t, writer, "foreign", time.Second)
	natstest.WaitFor(t, "the lifetime to pass", func() bool {
		_, revision, _ := other.Read(t.Context(), "foreign")
		return revision == 0
	})
	if lastMessage(t, other, "foreign") == nil {
		t.Fatal("the server has no leftover")
	}
	writeInTurn(t, other, "foreign", time.Minute) // after a read
	writeInTurn(t, writer, "own", time.Minute)    // with none
	if _, err := writer.Write(t.Context(), Write{Key: "foreign", TTL: time.Minute}); !errors.Is(err, ErrRefused) {
		t.Errorf("a write that expects no value, where another sidecar has written one, gave %v", err)
	}
}

func TestASweepClearsWhatNoWriterWill(t *testing.T) {
	t.Parallel()
	s := openStore(t, natstest.Start(t).Connect())
	writeInTurn(t, s, "abandoned", day, time.Second)
	writeInTurn(t, s, "held", day)
	kit.Must(s.nc.Request("$KV.b.foreign", []byte("for ever"), time.Minute))
	revision := writeInTurn(t, s, "relocked", day, time.Second)
	c := counted(t, s)
	if len(c.leftovers) != 2 || c.leftovers[0].name != "abandoned" || c.leftovers[1].name != "relocked" {
		t.Fatalf("the sweep found %v", c.leftovers)
	}
	kit.Check(c.storeCensus(t.Context()))
	kit.Must(openStore(t, s.nc).Write(t.Context(), Write{Key: "relocked", Value: []byte("anew"), Expect: revision, TTL: day}))
	kit.Check(s.clear(t.Context(), c.leftovers))
	awaitGone(t, s, "abandoned")
	reader := openStore(t, s.nc)
	expectValue(t, reader, "relocked", "anew")
	expectValue(t, reader, "held", day.String())
	expectValue(t, reader, "foreign", "for ever")
}

func TestAStoreThatTakesNoWriteIsStillCleared(t *testing.T) {
	t.Parallel()
	limited := natstest.Start(t)
	s := openStore(t, limited.Connect())
	revision := writeInTurn(t, s, "ended", day)
	kit.Must(s.Write(t.Context(), Write{Key: "ended", Value: make([]byte, 10_000), Expect: revision, TTL: time.Second}))
	writeInTurn(t, s, "held", day)
	kit.Check(limited.NATS().GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{
		"": {MaxStore: 5000, MaxStreams: -1, MaxConsumers: -1},
	}))
	_, err := s.Probe(t.Context())
	kit.Fails(t, err, "limits exceeded")
	kit.Must(s.sweep(t.Context()))
	kit.Must(s.Probe(t.Context()))
	limited.Crash()
	lastMessage(t, s, "held")
	expectValue(t, openStore(t, s.nc), "ended", "")
	expectValue(t, s, "held", day.String())
}

func TestACensusThatFoundNoRoomIsStoredOnceThereIsSome(t *testing.T) {
	t.Parallel()
	limited := natstest.Start(t)
	limit := func(bytes int64) {
		kit.Check(limited.NATS().GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{
			"": {MaxStore: bytes, MaxStreams: -1, MaxConsumers: -1},
		}))
	}
	s := openStore(t, limited.Connect())
	granted := writeInTurn(t, s, "ended", day)
	kit.Must(s.Write(t.Context(), Write{Key: "ended", Expect: granted, TTL: time.Second}))
	limit(1)
	_, err := s.sweep(t.Context())
	kit.Fails(t, err, "limits exceeded")
	limit(-1)
	kit.Must(s.sweep(t.Context()))
	kit.Check(s.ReadCensus(t.Context()))
	if !s.state.Load().census.Load().rulesOut(granted) {
		t.Error("a crash could bring the grant back")
	}
}
