package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/internal/concurrent"
	"github.com/natslock/natslock/kvlock/internal/keyname"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/retention"
)

const (
	// maxOpenBatches stays well below the 50 that a stream takes from all its clients.
	maxOpenBatches = 16
	// partReaders is how many reads one call to ReadParts has open.
	partReaders = 64
)

// partName returns <kind>.<key>.<id>, or <kind>.<key> with no ID. No key's name has a dot, so a part is never taken for a key.
func partName(key string, part record.PartName) string {
	if part.ID == "" {
		return part.Kind + "." + keyname.Escape(key)
	}
	return part.Kind + "." + keyname.Escape(key) + "." + part.ID
}

// ReadParts returns some parts of a key. Like Read, it may be stale during a failover.
func (s *Store) ReadParts(ctx context.Context, key string, names []record.PartName) ([]record.Stored, error) {
	parts, err := concurrent.Map(names, partReaders, func(name record.PartName) (part record.Stored, err error) {
		part.Value, part.Revision, err = s.readStored(ctx, partName(key, name))
		return part, err
	})
	if hasCode(err, codeNoLeader) { // sidecars keep no copies of parts
		err = fmt.Errorf("tickets cannot be read while JetStream's meta group has no leader; start a majority of the JetStream servers (%w)", err)
	}
	return parts, err
}

func (w Write) hasParts() bool { return len(w.Parts) > 0 }

// isBatch reports whether the write has several messages.
func (w Write) isBatch() bool { return len(w.Parts)+len(w.Joined) > 0 }

func (w Write) messageCount() int {
	count := len(w.Parts) + 1
	for _, joined := range w.Joined {
		count += joined.messageCount()
	}
	return count
}

// appendMessages puts the key's own value last, so the parts' revisions lead up to the write's.
func (s *Store) appendMessages(messages []*nats.Msg, w Write) []*nats.Msg {
	for _, joined := range w.Joined {
		messages = s.appendMessages(messages, joined)
	}
	for _, part := range w.Parts {
		msg := s.message(partName(w.Key, part.Name), part.Value, retention.ForLongValue(part.TTL))
		if part.Checked {
			expecting(msg, part.Expect)
		}
		messages = append(messages, msg)
	}
	return append(messages, s.checkedMessage(w))
}

// writeAlone sends a write that shares no batch with another. With several messages, it is a batch by itself.
func (s *Store) writeAlone(ctx context.Context, w Write) (revision uint64, err error) {
	if s.trouble.mayBeHalfWritten(w.Key) {
		if err := s.finishBatches(ctx); err != nil {
			return 0, notSent{err}
		}
	}
	if !w.isBatch() {
		return s.publish(ctx, s.checkedMessage(w))
	}
	select {
	case s.openBatches <- struct{}{}:
		defer func() { <-s.openBatches }()
	case <-ctx.Done():
		return 0, notSent{ctx.Err()}
	}
	revision, err = s.publishBatch(ctx, w)
	tooLarge := hasCode(err, codeBatchTooLarge)
	// With replicas, another server may lead for a moment too, and may have stored the batch.
	if isBatchRefusal(err) && s.state.Load().info.Replicas == 1 {
		err = notSent{err}
	}
	if tooLarge {
		s.warnOfBatch(err)
		err = TooManyParts{err}
	}
	return revision, err
}

// TooManyParts is the error of a write that is larger than the server lets a batch be.
type TooManyParts struct{ error }

func (e TooManyParts) Unwrap() error { return e.error }

// PartsNamed visits the part with a name of each key that has one, until visit wants no more. A part that is
// written meanwhile may be visited twice.
func (s *Store) PartsNamed(ctx context.Context, name record.PartName, visit func(key string, value []byte) (more bool)) error {
	current, err := s.usable()
	if err != nil {
		return err
	}
	census, err := s.trustedCensus(ctx, current)
	if err != nil {
		return err
	}
	prefix, suffix := s.keyPrefix+name.Kind+".", "."+name.ID
	for from := uint64(1); ; {
		stored, err := current.stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(prefix+"*"+suffix))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		key, ok := keyname.Unescape(strings.TrimSuffix(strings.TrimPrefix(stored.Subject, prefix), suffix))
		from = stored.Sequence + 1
		if ok && census.counts(stored.Sequence, current.age(stored.Time), termsOf(stored.Header)) && !visit(key, stored.Data) {
			return nil
		}
	}
}
