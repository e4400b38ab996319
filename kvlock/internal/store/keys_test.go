package store

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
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

func TestKeysOfALargeBucketComeOverASlowLink(t *testing.T) {
	s, link := openBehindLink(t)
	want := fill(t, s)
	link.Slow(550 * time.Millisecond)
	if keys, err := s.Keys(t.Context(), func(string) bool { return true }); err != nil || fmt.Sprint(keys) != want {
		t.Errorf("got %v and %v, want %s", keys, err, want)
	}
}

func TestReadingSubjectsEndsWhenTheRestHaveGone(t *testing.T) {
	s, _ := openBehindLink(t)
	fill(t, s)
	stream := s.state.Load().stream
	consumer, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy})
	if err != nil {
		t.Fatal(err)
	}
	if err := stream.Purge(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := readAll(t.Context(), consumer, func(m jetstream.Msg, _ *jetstream.MsgMetadata) { t.Errorf("%s was read", m.Subject()) }); err != nil {
		t.Error(err)
	}
}
