package store

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/keyname"
)

const (
	namesPerFetch = 4096
	consumerIdle  = 10 * time.Second // after which the server removes one that was left behind
)

var errNamesLost = errors.New("some of the bucket's names were lost on the way")

// Keys returns the keys that have a value and that wanted accepts, in order.
func (s *Store) Keys(ctx context.Context, wanted func(key string) bool) (keys []string, err error) {
	if _, err := s.usable(); err != nil {
		return nil, err
	}
	stream, err := s.js.Stream(ctx, s.streamName()) // a handle of its own, since Info writes to it
	if err != nil {
		return nil, err
	}
	// A reply over max_payload makes a leaf node drop its link. The names are shorter than what is stored.
	subjects := s.subjectsAtOnce
	if stream.CachedInfo().State.Bytes > uint64(s.nc.MaxPayload()) {
		subjects = s.subjectsInTurn
	}
	err = subjects(ctx, stream, func(subject string) {
		if key, ok := keyname.Unescape(strings.TrimPrefix(subject, s.keyPrefix)); ok && wanted(key) {
			keys = append(keys, key)
		}
	})
	slices.Sort(keys)
	return slices.Compact(keys), err
}

func (s *Store) subjectsAtOnce(ctx context.Context, stream jetstream.Stream, visit func(subject string)) error {
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(s.keyPrefix+"*"))
	if err != nil {
		return err
	}
	for subject := range info.State.Subjects {
		visit(subject)
	}
	return nil
}

// subjectsInTurn reads to the stream's end, so a key that is written meanwhile comes later, or twice.
func (s *Store) subjectsInTurn(ctx context.Context, stream jetstream.Stream, visit func(subject string)) error {
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		HeadersOnly: true, AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerIdle,
	})
	if err != nil {
		return err
	}
	defer func() { _ = stream.DeleteConsumer(ctx, consumer.CachedInfo().Name) }()
	for seen, pending := uint64(0), consumer.CachedInfo().NumPending; pending > 0 && err == nil; {
		if pending, err = fetchSubjects(ctx, consumer, &seen, visit); err == nil {
			err = ctx.Err()
		}
	}
	return err
}

// fetchSubjects visits some more subjects, and returns how many are left.
func fetchSubjects(ctx context.Context, consumer jetstream.Consumer, seen *uint64, visit func(string)) (pending uint64, err error) {
	batch, err := consumer.FetchNoWait(namesPerFetch)
	if err != nil {
		return 0, err
	}
	var last jetstream.Msg
	for last = range batch.Messages() {
		*seen++
		visit(last.Subject())
	}
	var delivered uint64
	if last == nil { // the rest have expired, or the answer was lost
		info, err := consumer.Info(ctx)
		if err != nil {
			return 0, err
		}
		delivered, pending = info.Delivered.Consumer, info.NumPending
	} else if about, err := last.Metadata(); err == nil {
		delivered, pending = about.Sequence.Consumer, about.NumPending
	}
	if delivered != *seen {
		return 0, errNamesLost
	}
	return pending, batch.Error()
}
