package store

// The bucket keeps its [retention.Census] in a few values, and each sidecar keeps a copy of them. A sweep stores a new
// census, and waits for censusSettles before it clears anything. So a copy that is fresher than that knows of every
// value that a crash can have brought back.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/internal/concurrent"
	"github.com/natslock/natslock/kvlock/internal/retention"
)

const (
	censusPrefix = "census." // and the shard's number; no key's name has a dot
	// censusShards lets the census of over 3 million values fit in messages of the default max_payload.
	censusShards = 8

	readCensusEvery  = 2 * time.Second
	censusTrustedFor = 5 * time.Second
	censusSettles    = 8 * time.Second

	// maxCensusReaders bounds the requests that read the census at once, when they all find the copy too old.
	maxCensusReaders = 64
)

// census is a copy of the bucket's census. It is never changed once it is shared.
type census struct {
	shards [censusShards]censusShard // a revision is in the shard of its remainder
	readTo uint64                    // the revision of the newest shard
	asOf   time.Time                 // on this host's clock: the bucket had no newer shard then
	frozen bool                      // the last read of it found the meta group without a leader, and no sweep can run without one
}

type censusShard struct {
	retention.Census
	revision uint64 // 0 if none is stored
}

func (c *census) rulesOut(revision uint64) bool {
	return c.shards[revision%censusShards].RulesOut(revision)
}

// counts reports whether a stored message is a value. If not, it is a leftover, which readers take as missing.
func (c *census) counts(revision uint64, age time.Duration, terms retention.Terms) bool {
	return !c.rulesOut(revision) && !terms.Passed(age)
}

func (c *census) storedShards() (count uint64) {
	for _, shard := range c.shards {
		count += min(shard.revision, 1)
	}
	return count
}

// take takes in a stored message if it is a shard, and the newest of its number.
func (c *census) take(name string, value []byte, revision uint64) {
	if i, ok := shardNumber(name); ok && revision > c.shards[i].revision {
		c.shards[i] = censusShard{retention.DecodeCensus(value, revision), revision}
	}
}

func shardNumber(name string) (int, bool) {
	number, ok := strings.CutPrefix(name, censusPrefix)
	i, err := strconv.Atoi(number)
	return i, ok && err == nil && i >= 0 && i < censusShards
}

// censusCopy holds a sidecar's latest copy. It is safe for concurrent use.
type censusCopy struct {
	atomic.Pointer[census]
	readers chan struct{}
}

func newCensusCopy() *censusCopy {
	c := &censusCopy{readers: make(chan struct{}, maxCensusReaders)}
	c.forget()
	return c
}

func (c *censusCopy) forget() { c.Store(&census{}) }

// trustedCensus returns a copy that is fresh enough to judge a message by. [Store.FollowCensus] mostly keeps one ready.
func (s *Store) trustedCensus(ctx context.Context, current *state) (*census, error) {
	return s.censusAsOf(ctx, current, time.Now().Add(-censusTrustedFor))
}

// censusAsOf returns a copy that has every shard which was stored before a time.
func (s *Store) censusAsOf(ctx context.Context, current *state, asOf time.Time) (*census, error) {
	for {
		if known := current.census.Load(); !known.asOf.Before(asOf) {
			return known, nil
		}
		err := concurrent.Holding(ctx, current.census.readers, func() error { return s.readNextShard(ctx, current, asOf) })
		if err != nil {
			return nil, fmt.Errorf("the bucket's census cannot be read: %w", err)
		}
	}
}

func (s *Store) readNextShard(ctx context.Context, current *state, asOf time.Time) error {
	known, asked := current.census.Load(), time.Now()
	if !known.asOf.Before(asOf) { // another request has read it meanwhile
		return nil
	}
	stored, err := current.stream.GetMsg(ctx, known.readTo+1, jetstream.WithGetMsgSubject(s.keyPrefix+censusPrefix+"*"))
	next := *known
	next.frozen = hasCode(err, codeNoLeader)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		next.asOf, err = asked, nil
	case err == nil:
		next.take(strings.TrimPrefix(stored.Subject, s.keyPrefix), stored.Data, stored.Sequence)
		next.readTo = stored.Sequence
	}
	if err == nil || next.frozen {
		current.census.CompareAndSwap(known, &next) // if another request was faster, the caller looks again
	}
	return err
}

// ReadCensus brings the copy up to date, so that no request has to wait for that. A request that does need it reports any error again.
func (s *Store) ReadCensus(ctx context.Context) error {
	current, err := s.usable()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, readCensusEvery)
	defer cancel()
	_, err = s.censusAsOf(ctx, current, time.Now())
	return err
}

// FollowCensus keeps the copy fresh until ctx ends.
func (s *Store) FollowCensus(ctx context.Context) {
	for concurrent.Sleep(ctx, readCensusEvery) {
		_ = s.ReadCensus(ctx)
	}
}

// checkExpected refuses a write that builds on a value which is ruled out, as the server would take it if that value is back.
func (s *Store) checkExpected(ctx context.Context, current *state, w Write) error {
	var expected []uint64
	for _, each := range w.all() {
		expected = append(expected, each.Expect)
		for _, part := range each.Parts {
			if part.Checked {
				expected = append(expected, part.Expect)
			}
		}
	}
	if slices.Max(expected) == 0 {
		return nil
	}
	known, err := s.trustedCensus(ctx, current)
	if hasCode(err, codeNoLeader) { // the bucket still takes writes, and holders must be able to renew
		known = current.census.Load()
	} else if err != nil {
		return notSent{err}
	}
	if slices.ContainsFunc(expected, known.rulesOut) {
		return refusal{}
	}
	return nil
}
