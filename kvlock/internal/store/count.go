package store

// A sweep counts the bucket for a new census. A value that the count misses is lost, and its lock with it. So the
// count reads every message in order from the leader's own files, and is used only if that server has not crashed meanwhile.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/retention"
)

const (
	// maxSwept bounds the leftovers of one sweep. A later sweep gets the rest.
	maxSwept = 200_000
	// sweepAfter is how long past its TTL a message is left to the server, which can forget a TTL in a crash.
	sweepAfter = 5 * time.Second
	// maxCountTime bounds one reading of the whole bucket.
	maxCountTime = 10 * time.Minute
)

var errOtherSweep = errors.New("another sidecar has stored a census meanwhile")

// count is one reading of the whole bucket.
type count struct {
	*reader
	last *census   // the bucket's, when the count began
	now  time.Time // by the server's clock, then
	upTo uint64    // the bucket's revision then

	live      [censusShards][]uint64
	leftovers []leftover // each will have passed once the new census has settled
}

// countBucket reads the bucket. The caller closes the count.
func (s *Store) countBucket(ctx context.Context, found *state, last *census) (*count, error) {
	ctx, cancel := context.WithTimeout(ctx, maxCountTime)
	defer cancel()
	c := &count{last: last, now: found.info.Now, upTo: found.info.Revision}
	c.reader = s.newReader(found.stream, s.keyPrefix+">", 0, c.add)
	if err := c.openOnLeader(ctx, jetstream.ConsumerConfig{HeadersOnly: true}); err != nil {
		return nil, err
	}
	if err := c.readAll(ctx); err != nil {
		c.close(ctx)
		return nil, err
	}
	return c, nil
}

func (c *count) add(message *nats.Msg, metadata *nats.MsgMetadata) {
	name, revision := strings.TrimPrefix(message.Subject, c.store.keyPrefix), metadata.Sequence.Stream
	if _, isShard := shardNumber(name); isShard || revision > c.upTo {
		return
	}
	terms, age := termsOf(message.Header), c.now.Sub(metadata.Timestamp)
	if c.last.counts(revision, age, terms) {
		c.live[revision%censusShards] = append(c.live[revision%censusShards], revision)
	}
	due := terms.TTL == 0 && terms.Passed(age+censusSettles) || terms.TTL > 0 && age > max(terms.Lifetime, terms.TTL)+sweepAfter
	if (due || c.last.rulesOut(revision)) && len(c.leftovers) < maxSwept {
		c.leftovers = append(c.leftovers, leftover{name, revision})
	}
}

// liveShare returns which share of the messages that were read is to stay.
func (c *count) liveShare() float64 { return 1 - float64(len(c.leftovers))/float64(max(c.seen, 1)) }

// confirm returns nil if no crash can undo what the count has seen. A single replica lets a write replace a value before
// it has synced that write. The probe is synced after all such writes, and a crash before it would have ended the consumer.
func (c *count) confirm(ctx context.Context) error {
	revision, err := c.store.publish(ctx, c.store.message(probeName, nil, probeTerms))
	if err != nil {
		return err
	}
	if revision <= c.upTo {
		return errors.New("the bucket has lost writes while it was being counted")
	}
	if err := c.readAll(ctx); err != nil || c.next > c.upTo {
		return err
	}
	return errUnreadableFile // or the count would have come to the probe
}

// storeCensus replaces the census that the count began with.
func (c *count) storeCensus(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	if err := c.confirm(ctx); err != nil {
		return err
	}
	s, writes := c.store, make([]Write, censusShards)
	for i := range writes {
		value := retention.Census{UpTo: c.upTo, Live: c.live[i]}.Encode()
		if len(value) > s.maxValue() {
			return fmt.Errorf("the census of the bucket's %d values does not fit in %d messages; raise the server's max_payload", c.seen, censusShards)
		}
		writes[i] = Write{name: censusPrefix + strconv.Itoa(i), Value: value, Expect: c.last.shards[i].revision, terms: retention.ForLongValue(forever)}
	}
	err := cmp.Or(s.writeEach(ctx, writes)...)
	if errors.Is(err, ErrRefused) {
		s.state.Load().census.forget() // in case it is the copy that is wrong, as after a shard was purged by hand
		return errOtherSweep
	}
	if err == nil {
		s.owesCensus.Store(false)
	}
	return err
}

// takeCensus counts the bucket and stores the census, whether or not there are leftovers.
func (s *Store) takeCensus(ctx context.Context) error {
	found, last, err := s.fetchWithCensus(ctx)
	if err != nil {
		return err
	}
	c, err := s.countBucket(ctx, found, last)
	if err != nil {
		return err
	}
	defer c.close(ctx)
	return c.storeCensus(ctx)
}
