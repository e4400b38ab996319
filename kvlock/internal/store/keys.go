package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/keyname"
)

const (
	maxPullBatch        = 4096
	maxPullValues       = 256                    // few enough that large records do not crowd out the answers to writes
	pullTimeout         = 250 * time.Millisecond // with no message for this long, the server is asked whether any are left
	consumerIdleTimeout = 10 * time.Second       // the server removes a consumer that has been left unused for this long
)

var errKeysLost = errors.New("some of the bucket's keys were lost on the way")

// Keys returns the keys that have a value and that wanted accepts, in order.
func (s *Store) Keys(ctx context.Context, wanted func(key string) bool) ([]string, error) {
	return s.keysUnder(ctx, s.keyPrefix, wanted)
}

// keysUnder returns the keys whose names follow a prefix in some subject, as its last token.
func (s *Store) keysUnder(ctx context.Context, prefix string, wanted func(key string) bool) (keys []string, err error) {
	if _, err := s.usable(); err != nil {
		return nil, err
	}
	stream, err := s.js.Stream(ctx, s.streamName()) // a handle of its own, since Info writes to it
	if err != nil {
		return nil, err
	}
	// The stream's info has all subjects in one reply, and a reply over max_payload makes a leaf node drop its link.
	// The subjects are part of the stored bytes, so they surely fit only if the whole bucket would.
	subjects := s.subjectsFromInfo
	if stream.CachedInfo().State.Bytes > uint64(s.maxMessage()) {
		subjects = s.subjectsFromConsumer
	}
	err = subjects(ctx, stream, prefix+"*", func(subject string) {
		if key, ok := keyname.Unescape(strings.TrimPrefix(subject, prefix)); ok && wanted(key) {
			keys = append(keys, key)
		}
	})
	slices.Sort(keys)
	return slices.Compact(keys), err
}

func (s *Store) subjectsFromInfo(ctx context.Context, stream jetstream.Stream, filter string, visit func(subject string)) error {
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
	if err != nil {
		return err
	}
	for subject := range info.State.Subjects {
		visit(subject)
	}
	return nil
}

// subjectsFromConsumer reads to the stream's end, so a key that is written meanwhile comes later, or twice.
func (s *Store) subjectsFromConsumer(ctx context.Context, stream jetstream.Stream, filter string, visit func(subject string)) error {
	return consume(ctx, stream, filter, jetstream.ConsumerConfig{HeadersOnly: true}, func(message jetstream.Msg, _ *jetstream.MsgMetadata) {
		visit(message.Subject())
	})
}

// consume visits the messages that match a filter, in order, through a consumer of its own.
func consume(ctx context.Context, stream jetstream.Stream, filter string, config jetstream.ConsumerConfig, visit func(jetstream.Msg, *jetstream.MsgMetadata)) error {
	config.AckPolicy, config.MemoryStorage, config.Replicas, config.InactiveThreshold = jetstream.AckNonePolicy, true, 1, consumerIdleTimeout
	config.FilterSubjects = []string{filter} // a single FilterSubject would become part of the request's subject, which permissions name
	consumer, err := stream.CreateConsumer(ctx, config)
	if hasCode(err, codeNoTier) {
		config.Replicas = stream.CachedInfo().Config.Replicas
		consumer, err = stream.CreateConsumer(ctx, config)
	}
	if err != nil {
		return err
	}
	defer func() { _ = stream.DeleteConsumer(ctx, consumer.CachedInfo().Name) }()
	if consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	return readAll(ctx, consumer, visit)
}

// readAll avoids FetchNoWait, which drops the messages that take over a second to arrive.
func readAll(ctx context.Context, consumer jetstream.Consumer, visit func(jetstream.Msg, *jetstream.MsgMetadata)) error {
	serverLimit := cmp.Or(consumer.CachedInfo().Config.MaxRequestBatch, maxPullBatch) // its max_request_batch, if it has one
	batch := maxPullBatch
	if !consumer.CachedInfo().Config.HeadersOnly {
		batch = maxPullValues
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(min(batch, serverLimit)))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for seen := uint64(0); ctx.Err() == nil; {
		message, err := messages.Next(jetstream.NextMaxWait(pullTimeout))
		if errors.Is(err, nats.ErrTimeout) {
			if info, err := consumer.Info(ctx); err != nil || info.NumPending == 0 && info.Delivered.Consumer == seen {
				return err
			}
			continue
		} else if err != nil {
			return err
		}
		metadata, err := message.Metadata()
		if seen++; err != nil || metadata.Sequence.Consumer != seen {
			return errKeysLost
		}
		if visit(message, metadata); metadata.NumPending == 0 {
			return nil
		}
	}
	return ctx.Err()
}
