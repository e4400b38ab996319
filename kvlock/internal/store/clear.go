package store

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/internal/concurrent"
	"github.com/natslock/natslock/kvlock/internal/retention"
)

const (
	// A sweep's writes go in rounds, of up to maxRound writes in batches of roundBatch. A round that takes longer than
	// promptRound halves the next, and is followed by a rest as long as itself, so that a slow disk is left to the requests.
	maxRound, roundBatch = 256, 64
	promptRound          = 200 * time.Millisecond
	roundTimeout         = 15 * time.Second
)

// leftover is a message that no longer counts, or soon will not.
type leftover struct {
	name     string
	revision uint64
}

// clear removes leftovers, but for those that have been replaced. A settled census must rule out all that came before them.
func (s *Store) clear(ctx context.Context, leftovers []leftover) error {
	return s.empty(ctx, leftovers, retention.Clearing)
}

// ClearParts empties the parts that have these names and revisions, but for those that have been written since.
func (s *Store) ClearParts(ctx context.Context, parts []Stored) error {
	leftovers := make([]leftover, len(parts))
	for i, part := range parts {
		leftovers[i] = leftover{part.Name, part.Revision}
	}
	return s.empty(ctx, leftovers, retention.ForLongValue(0)) // a sweep does the rest
}

// empty writes an empty message over each of some, at a pace that spares the disk.
func (s *Store) empty(ctx context.Context, old []leftover, terms retention.Terms) error {
	for size := 1; len(old) > 0; {
		var round []Write
		for latest := s.state.Load().latest; len(old) > 0 && len(round) < size; old = old[1:] {
			if latest.find(old[0].name).revision <= old[0].revision { // one refusal would fail a whole batch
				round = append(round, Write{name: old[0].name, Expect: old[0].revision, terms: terms})
			}
		}
		began := time.Now()
		_, err := concurrent.Map(slices.Collect(slices.Chunk(round, roundBatch)), maxRound, func(batch []Write) (struct{}, error) {
			return struct{}{}, s.replace(ctx, batch)
		})
		if err != nil {
			return err
		}
		if took := time.Since(began); took < promptRound {
			size = min(2*size, maxRound)
		} else {
			size = max(size/2, 1)
			concurrent.Sleep(ctx, took)
		}
	}
	return nil
}

func hasNoRoom(err error) bool { return isStorageLimit(err) || hasCode(err, codeNotStored) }

// replace makes each write unless its subject has been written since. Where the store is too full to take a clearing,
// it purges the leftover.
func (s *Store) replace(ctx context.Context, writes []Write) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	for i, err := range s.writeEach(ctx, writes) {
		if w := writes[i]; hasNoRoom(err) && w.terms == retention.Clearing {
			err = s.state.Load().stream.Purge(ctx, jetstream.WithPurgeSubject(s.keyPrefix+w.name), jetstream.WithPurgeSequence(w.Expect+1))
		}
		if err != nil && !errors.Is(err, ErrRefused) {
			return err
		}
	}
	return nil
}

// writeEach makes writes that do not depend on each other, and returns the error of each. No two may have the same name.
func (s *Store) writeEach(ctx context.Context, writes []Write) []error {
	current, errs := s.state.Load(), make([]error, len(writes))
	if current.batches && len(writes) >= minBatch {
		if last, err := s.publishBatch(ctx, writes...); err == nil {
			for i, w := range writes {
				s.wrote(current, w, last-uint64(len(writes)-1-i))
			}
			return errs
		}
	}
	var open sync.WaitGroup
	for i, w := range writes {
		open.Go(func() {
			var revision uint64
			if revision, errs[i] = s.publish(ctx, s.checkedMessage(w)); errs[i] == nil {
				s.wrote(current, w, revision)
			}
		})
	}
	open.Wait()
	return errs
}
