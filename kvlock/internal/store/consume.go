package store

// A consumer's count of pending messages runs low, even to 0, while keys are being written. The client library ends a
// fetch by that count, or drops what takes over a second to arrive. So this file sends the pull requests itself.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	maxPullBatch        = 4096
	maxPullValues       = 256                    // few enough that large records do not crowd out the answers to writes
	pullExpiry          = 250 * time.Millisecond // the server ends a pull after this long
	maxPullTime         = time.Minute            // for all of a pull's messages to arrive
	consumerIdleTimeout = 10 * time.Second       // the server removes a consumer that has been left unused for this long

	// In a cluster, the answer that a consumer was made can come before the connected server knows where to send a pull.
	consumerKnownWithin, consumerKnownPause = time.Second, 10 * time.Millisecond

	// maxPlacements is how often a consumer is made to get one on the leader. With three replicas, 1 in 3,000 such series fails.
	maxPlacements = 20

	statusAtEnd, statusExpired = "404", "408"
)

var (
	errKeysLost = errors.New("some of the bucket's keys were lost on the way")
	// The server answers "no message found" for a file that it cannot read, just as at the bucket's end.
	errUnreadableFile = errors.New("the server cannot read some of the bucket's messages; see its log")
)

// consume visits the messages that match a filter, in order, through a consumer of its own. It visits every subject
// that has a message from start to end, however often that is replaced.
func (s *Store) consume(ctx context.Context, stream jetstream.Stream, filter string, config jetstream.ConsumerConfig, visit func(*nats.Msg, *nats.MsgMetadata)) error {
	r := s.newReader(stream, filter, config.OptStartSeq, visit)
	if done, err := r.done(ctx); done || err != nil {
		return err
	}
	if err := r.open(ctx, config); err != nil {
		return err
	}
	defer r.close(ctx)
	return r.readAll(ctx)
}

// reader reads the bucket through a consumer.
type reader struct {
	store  *Store
	stream jetstream.Stream
	filter string
	visit  func(*nats.Msg, *nats.MsgMetadata)

	consumer *jetstream.ConsumerInfo
	opened   time.Time

	next  uint64 // the first revision that has not been read
	seen  uint64 // how many messages have
	atEnd bool   // the consumer's server had no more when the last pull ended
}

func (s *Store) newReader(stream jetstream.Stream, filter string, from uint64, visit func(*nats.Msg, *nats.MsgMetadata)) *reader {
	return &reader{store: s, stream: stream, filter: filter, visit: visit, next: max(from, 1)}
}

func (r *reader) open(ctx context.Context, config jetstream.ConsumerConfig) error {
	config.AckPolicy, config.MemoryStorage, config.Replicas, config.InactiveThreshold = jetstream.AckNonePolicy, true, 1, consumerIdleTimeout
	config.FilterSubjects = []string{r.filter} // a single FilterSubject would become part of the request's subject, which permissions name
	consumer, err := r.stream.CreateConsumer(ctx, config)
	if hasCode(err, codeNoTier) {
		config.Replicas = r.stream.CachedInfo().Config.Replicas
		consumer, err = r.stream.CreateConsumer(ctx, config)
	}
	if err == nil {
		r.consumer, r.opened = consumer.CachedInfo(), time.Now()
	}
	return err
}

// openOnLeader is open for a reader that must not depend on a follower, which may be behind or damaged.
// The server picks a replica at random.
func (r *reader) openOnLeader(ctx context.Context, config jetstream.ConsumerConfig) error {
	bucket := r.stream.CachedInfo()
	for range maxPlacements {
		if err := r.open(ctx, config); err != nil {
			return err
		}
		if bucket.Config.Replicas == 1 || r.consumer.Cluster != nil && bucket.Cluster != nil && r.consumer.Cluster.Leader == bucket.Cluster.Leader {
			return nil
		}
		r.close(ctx)
	}
	return errors.New("no consumer could be made on the bucket's leader")
}

func (r *reader) close(ctx context.Context) { _ = r.stream.DeleteConsumer(ctx, r.consumer.Name) }

// readAll pulls once, and then until nothing is left.
func (r *reader) readAll(ctx context.Context) error {
	for {
		err := r.pull(ctx)
		if errors.Is(err, nats.ErrNoResponders) && time.Since(r.opened) < consumerKnownWithin {
			time.Sleep(consumerKnownPause)
			continue
		} else if err != nil {
			return err
		}
		if done, err := r.done(ctx); done || err != nil {
			return err
		}
	}
}

// done asks the leader what is left, as the consumer may be on a replica that is behind.
func (r *reader) done(ctx context.Context) (bool, error) {
	lastAtStart := r.stream.CachedInfo().State.LastSeq
	if r.atEnd && r.next > lastAtStart {
		return true, nil
	}
	unread, err := r.stream.GetMsg(ctx, r.next, jetstream.WithGetMsgSubject(r.filter))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return true, nil
	}
	return err == nil && r.atEnd && unread.Sequence > lastAtStart, err
}

// pull reads one batch, or fewer messages if the server reaches the stream's end.
func (r *reader) pull(ctx context.Context) error {
	consumer := r.consumer
	ctx, cancel := context.WithTimeout(ctx, maxPullTime)
	defer cancel()
	batch := maxPullValues
	if consumer.Config.HeadersOnly {
		batch = maxPullBatch
	}
	batch = min(batch, cmp.Or(consumer.Config.MaxRequestBatch, batch)) // the server's max_request_batch, if it has one
	nc := r.store.nc
	messages, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = messages.Unsubscribe() }()
	subject := r.store.apiPrefix + "CONSUMER.MSG.NEXT." + consumer.Stream + "." + consumer.Name
	request := fmt.Appendf(nil, `{"batch":%d,"expires":%d,"no_wait":true}`, batch, pullExpiry)
	if err := errors.Join(messages.SetPendingLimits(-1, -1), nc.PublishRequest(subject, messages.Subject, request)); err != nil {
		return err
	}
	r.atEnd = false
	for range batch {
		message, err := messages.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		if message.Reply == "" { // it is no stored message, but says why the pull is over
			status := message.Header.Get("Status")
			r.atEnd = status == statusAtEnd
			if r.atEnd || status == statusExpired {
				return nil
			}
			return fmt.Errorf("the server ended a read of the bucket's keys: %s %s", status, message.Header.Get("Description"))
		}
		metadata, err := message.Metadata()
		r.seen++
		if err != nil || metadata.Sequence.Consumer != r.seen {
			return errKeysLost
		}
		r.next = metadata.Sequence.Stream + 1
		r.visit(message, metadata)
	}
	return nil
}
