package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/keyname"
	"github.com/natslock/natslock/kvlock/internal/record"
)

// Stored is a message in the bucket.
type Stored struct {
	Name     string // the subject without the bucket's prefix
	Value    []byte // nil for a leftover
	Revision uint64
	Expires  time.Time // when its lifetime passes, by the server's clock; zero for never
}

// Key returns the key whose record this is, if it is a record.
func (v Stored) Key() (string, bool) { return keyname.Unescape(v.Name) }

// Part returns the key whose entry or page this is, if it is one.
func (v Stored) Part() (key string, name record.PartName, ok bool) {
	tokens := strings.Split(v.Name, ".")
	if len(tokens) != 3 {
		return "", name, false
	}
	key, ok = keyname.Unescape(tokens[1])
	return key, record.PartName{Kind: tokens[0], ID: tokens[2]}, ok
}

// RecordsAfter visits the records that were written after a revision, oldest first, so a key's last visit is the one that counts.
// It reads far faster than Read.
func (s *Store) RecordsAfter(ctx context.Context, revision uint64, visit func(Stored)) error {
	found, err := s.fetchUsable(ctx)
	if err != nil {
		return err
	}
	return s.valuesAfter(ctx, found, "*", revision, visit)
}

// PartsAfter is RecordsAfter for the parts of one kind that have an ID. It returns the bucket as it was before the first visit.
func (s *Store) PartsAfter(ctx context.Context, kind string, revision uint64, visit func(key string, name record.PartName, part Stored)) (Info, error) {
	found, err := s.fetchUsable(ctx)
	if err != nil {
		return Info{}, err
	}
	return found.info, s.valuesAfter(ctx, found, kind+".*.*", revision, func(part Stored) {
		if key, name, ok := part.Part(); ok {
			visit(key, name, part)
		}
	})
}

// Values visits every message of a bucket, open or closed, oldest first.
func (s *Store) Values(ctx context.Context, visit func(Stored)) error {
	found, err := s.fetchState(ctx)
	if err != nil {
		return err
	}
	var visited uint64
	if err := s.valuesAfter(ctx, &found, ">", 0, func(v Stored) { visited = v.Revision; visit(v) }); err != nil {
		return err
	}
	last, err := found.stream.GetLastMsgForSubject(ctx, s.keyPrefix+">")
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil
	} else if err == nil && visited < last.Sequence && last.Sequence <= found.info.Revision {
		return errUnreadableFile
	}
	return err
}

func (s *Store) valuesAfter(ctx context.Context, found *state, filter string, revision uint64, visit func(Stored)) error {
	if state := found.stream.CachedInfo().State; state.Msgs == 0 || state.LastSeq <= revision {
		return nil
	}
	census, err := s.trustedCensus(ctx, found)
	if err != nil {
		return err
	}
	config := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: revision + 1}
	return s.consume(ctx, found.stream, s.keyPrefix+filter, config, func(message *nats.Msg, metadata *nats.MsgMetadata) {
		stored := Stored{Name: strings.TrimPrefix(message.Subject, s.keyPrefix), Revision: metadata.Sequence.Stream}
		terms := termsOf(message.Header)
		if terms.Lifetime != forever {
			stored.Expires = metadata.Timestamp.Add(terms.Lifetime)
		}
		if census.counts(stored.Revision, found.age(metadata.Timestamp), terms) {
			stored.Value = message.Data
		}
		visit(stored)
	})
}

// InOrder returns some messages, oldest first.
func InOrder(byName map[string]Stored) []Stored {
	return slices.SortedFunc(maps.Values(byName), func(a, b Stored) int { return cmp.Compare(a.Revision, b.Revision) })
}

// Found is a message that was read from the server's files, and not through the server.
type Found struct {
	Subject  string
	Header   func(name string) string
	Value    []byte
	Revision uint64
	Written  time.Time
}

// LastFound returns the last of some messages under each name, as [Store.Values] would. Their subjects begin with prefix.
func LastFound(prefix string, messages []Found) []Stored {
	last, known := map[string]Stored{}, census{}
	for _, m := range messages {
		if name, ok := strings.CutPrefix(m.Subject, prefix); ok && m.Revision > last[name].Revision {
			last[name] = m.stored(name)
			known.take(name, m.Value, m.Revision)
		}
	}
	maps.DeleteFunc(last, func(_ string, v Stored) bool { return known.rulesOut(v.Revision) })
	return InOrder(last)
}

func (f Found) stored(name string) Stored {
	stored := Stored{Name: name, Value: f.Value, Revision: f.Revision}
	terms := termsOf(nats.Header{jetstream.MsgTTLHeader: {f.Header(jetstream.MsgTTLHeader)}, lifetimeHeader: {f.Header(lifetimeHeader)}})
	if terms.Lifetime != forever {
		stored.Expires = f.Written.Add(terms.Lifetime)
	}
	return stored
}
