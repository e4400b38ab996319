package store

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/keyname"
)

// Stored is the current value of a name in the bucket.
type Stored struct {
	Name     string // the subject without the bucket's prefix
	Value    []byte
	Revision uint64
	Expires  time.Time // by the server's clock; zero if it has no TTL
}

// Key returns the key whose record this is, if it is a record.
func (v Stored) Key() (string, bool) { return keyname.Unescape(v.Name) }

// RecordsAfter visits the records that were written after a revision, oldest first. It reads far faster than Read,
// but does not tell of records that have expired.
func (s *Store) RecordsAfter(ctx context.Context, revision uint64, visit func(Stored)) error {
	if _, err := s.usable(); err != nil {
		return err
	}
	return s.valuesAfter(ctx, "*", revision, visit)
}

func (s *Store) valuesAfter(ctx context.Context, filter string, revision uint64, visit func(Stored)) error {
	stream, err := s.js.Stream(ctx, s.streamName())
	if err != nil {
		return err
	}
	if state := stream.CachedInfo().State; state.Msgs == 0 || state.LastSeq <= revision {
		return nil
	}
	config := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: revision + 1}
	return s.consume(ctx, stream, s.keyPrefix+filter, config, func(message *nats.Msg, metadata *nats.MsgMetadata) {
		stored := Stored{Name: strings.TrimPrefix(message.Subject, s.keyPrefix), Value: message.Data, Revision: metadata.Sequence.Stream}
		if seconds, err := strconv.Atoi(message.Header.Get(jetstream.MsgTTLHeader)); err == nil {
			stored.Expires = metadata.Timestamp.Add(time.Duration(seconds) * time.Second)
		}
		visit(stored)
	})
}

// ID returns what tells this bucket from an earlier one of its name.
func (s *Store) ID() string { return s.state.Load().info.ID }
