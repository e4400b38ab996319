package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/internal/natserr"
	"github.com/natslock/natslock/kvlock/internal/keyname"
	"github.com/natslock/natslock/kvlock/internal/retention"
)

const (
	// impossibleRevision is above every real one, so a write that expects it is refused.
	impossibleRevision = 1 << 62
	// maxCopyAttempts bounds how often a read from copies starts over because the key is being written.
	maxCopyAttempts = 3
)

var errNoCopy = errors.New("the server refuses reads while JetStream's meta group has no leader, " +
	"and no running sidecar has a copy of the record; start a majority of the JetStream servers")

// Read returns a key's value and revision, or revision 0 if there is none. It may be stale during a failover.
func (s *Store) Read(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	value, revision, err = s.readStored(ctx, keyname.Escape(key))
	if !hasCode(err, codeNoLeader) {
		return value, revision, err
	}
	value, revision, err = s.readCopy(ctx, key)
	if errors.Is(err, errNoCopy) {
		s.unreadable.Store(&key)
	}
	return value, revision, err
}

// CheckReads returns nil if reads work. While they come from copies, that means that the last key to lack a copy can be read by now.
func (s *Store) CheckReads(ctx context.Context) (err error) {
	_, _, err = s.readStored(ctx, probeName)
	if !hasCode(err, codeNoLeader) {
		return err
	}
	key := s.unreadable.Load()
	if key == nil {
		_, err = s.currentRevision(ctx, probeName+".unused")
		return err
	}
	if _, _, err = s.readCopy(ctx, *key); err == nil {
		s.unreadable.CompareAndSwap(key, nil)
	}
	return err
}

func (s *Store) readStored(ctx context.Context, name string) (value []byte, revision uint64, err error) {
	current, err := s.usable()
	if err != nil {
		return nil, 0, err
	}
	before := current.census.Load()
	stored, err := current.stream.GetLastMsgForSubject(ctx, s.keyPrefix+name)
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, 0, err
	}
	if s.readingCopies.CompareAndSwap(true, false) {
		s.Log.Info("the server serves reads again")
	}
	if stored == nil {
		current.latest.gone(name)
		return nil, 0, nil
	}
	census, err := s.trustedCensus(ctx, current)
	if err != nil {
		return nil, 0, err
	}
	if census.rulesOut(stored.Sequence) && !before.rulesOut(stored.Sequence) { // it may have been replaced only since it was read
		return s.readStored(ctx, name)
	}
	terms, age := termsOf(stored.Header), current.age(stored.Time)
	counts := census.counts(stored.Sequence, age, terms)
	current.latest.read(name, stored.Sequence, terms, age, counts)
	if !counts {
		return nil, 0, nil
	}
	return stored.Data, stored.Sequence, nil
}

// readCopy is a read for when the meta group has no leader. The server then refuses reads, but the bucket's own
// leader still answers writes. So it tells the key's revision, and the sidecar that wrote that revision has the value.
func (s *Store) readCopy(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	var missing uint64
	for range maxCopyAttempts {
		revision, err = s.currentRevision(ctx, keyname.Escape(key))
		if hasCode(err, codeWriteInFlight) {
			continue
		} else if err != nil {
			return nil, 0, err
		}
		if s.readingCopies.CompareAndSwap(false, true) {
			s.Log.Warn("the server refuses reads, as JetStream's meta group has no leader; " +
				"until it has one, a key can be used only while the sidecar that last wrote it runs")
		}
		switch revision {
		case 0:
			s.state.Load().latest.gone(keyname.Escape(key))
			return nil, 0, nil
		case missing:
			return nil, 0, errNoCopy
		}
		value, found := []byte(nil), s.state.Load().census.Load().rulesOut(revision)
		if !found {
			value, found = s.findCopy(ctx, key, revision)
		}
		if found && len(value) == 0 { // it is a leftover
			s.state.Load().latest.read(keyname.Escape(key), revision, retention.Terms{}, 0, false)
			return nil, 0, nil
		}
		if found {
			return value, revision, nil
		}
		missing = revision
	}
	return nil, 0, errors.New("the server refuses reads while JetStream's meta group has no leader, and the key kept changing")
}

// currentRevision sends a write that must fail, as the refusal names the revision. It is a write of the
// probe, on a condition about the name, so that it could harm no lock even if it were stored.
func (s *Store) currentRevision(ctx context.Context, name string) (uint64, error) {
	msg := expecting(s.message(probeName, nil, probeTerms), impossibleRevision)
	msg.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, s.keyPrefix+name)
	_, err := s.request(ctx, msg)
	refused, ok := errors.AsType[*jetstream.APIError](err)
	switch {
	case err == nil:
		return 0, errors.New("the server stored a write whose revision check should have failed")
	case !ok || refused.ErrorCode != codeWrongRevision:
		return 0, fmt.Errorf("the server refuses reads, and the bucket's leader does not tell a revision: %w", err)
	}
	return natserr.Revision(refused)
}
