package store

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	kit "github.com/natslock/natslock/test/testkit"
)

// fill writes keys whose values come to more than one message may carry.
func fill(t *testing.T, s *Store) (want string) {
	t.Helper()
	keys := []string{"a", "b", "c"}
	for _, key := range keys {
		if _, err := s.Write(t.Context(), Write{Key: key, Value: make([]byte, s.nc.MaxPayload()/2), TTL: time.Hour}); err != nil {
			t.Fatal(err)
		}
	}
	return fmt.Sprint(keys)
}

func allKeys(t *testing.T, s *Store) ([]string, error) {
	return s.consumedKeys(t.Context(), s.keyPrefix)
}

func TestKeysOfALargeBucketComeOverASlowLink(t *testing.T) {
	s, link := openBehindLink(t)
	want := fill(t, s)
	link.Slow(550 * time.Millisecond)
	if keys, err := allKeys(t, s); err != nil || fmt.Sprint(keys) != want {
		t.Errorf("got %v and %v, want %s", keys, err, want)
	}
}

func TestOnlyManyKeysWithAPartNeedAConsumer(t *testing.T) {
	s, _ := openBehindLink(t)
	fill(t, s)
	created := kit.Must(s.nc.SubscribeSync("$JS.API.CONSUMER.CREATE.>"))
	for _, c := range []struct{ keys, consumers int }{{100, 0}, {1000, 1}} {
		for i := range c.keys {
			kit.Check(s.nc.Publish(fmt.Sprint(s.keyPrefix, "marker.", i), nil))
		}
		kit.Must(s.Probe(t.Context()))
		keys := kit.Must(s.KeysWith(t.Context(), "marker"))
		if consumers, _, _ := created.Pending(); len(keys) != c.keys || consumers != c.consumers {
			t.Errorf("%d keys came through %d consumers, want %+v", len(keys), consumers, c)
		}
	}
}

func TestReadingSubjectsEndsWhenTheRestHaveGone(t *testing.T) {
	s, _ := openBehindLink(t)
	fill(t, s)
	stream, err := s.js.Stream(t.Context(), s.streamName())
	if err != nil {
		t.Fatal(err)
	}
	consumer, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy})
	if err != nil {
		t.Fatal(err)
	}
	if err := stream.Purge(t.Context()); err != nil {
		t.Fatal(err)
	}
	r := reader{store: s, stream: stream, filter: s.keyPrefix + "*", consumer: consumer.CachedInfo(), next: 1, visit: func(m *nats.Msg, _ *nats.MsgMetadata) { t.Errorf("%s was read", m.Subject) }}
	if err := r.pull(t.Context()); err != nil {
		t.Fatal(err)
	}
	if done, err := r.done(t.Context()); !done || err != nil {
		t.Errorf("got %v and %v, want it to be done", done, err)
	}
}

func TestReadingGoesOnWhenTheConsumersReplicaIsBehind(t *testing.T) {
	s, _ := openBehindLink(t)
	fill(t, s)
	stream, err := s.js.Stream(t.Context(), s.streamName())
	if err != nil {
		t.Fatal(err)
	}
	r := reader{store: s, stream: stream, filter: s.keyPrefix + "*", next: stream.CachedInfo().State.LastSeq, atEnd: true}
	if done, err := r.done(t.Context()); done || err != nil {
		t.Errorf("got %v and %v, although the last key is unread", done, err)
	}
}

func TestKeysHasTheKeysThatAreWrittenMeanwhile(t *testing.T) {
	s, _ := openBehindLink(t)
	fill(t, s)
	busy := []string{"x", "y", "z"}
	ctx, stop := context.WithCancel(t.Context())
	var writers, started sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for _, key := range busy {
		started.Add(1)
		writers.Go(func() {
			revision, err := s.Write(ctx, Write{Key: key, Value: []byte("v"), TTL: time.Hour})
			for started.Done(); err == nil; {
				revision, err = s.Write(ctx, Write{Key: key, Value: []byte("v"), TTL: time.Hour, Expect: revision})
			}
		})
	}
	started.Wait()
	for range 200 {
		if keys, err := allKeys(t, s); err != nil || fmt.Sprint(keys) != "[a b c x y z]" {
			t.Fatalf("got %v and %v", keys, err)
		}
	}
}
