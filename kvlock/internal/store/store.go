package store

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"
)

// A write that returns any error but ErrRefused or ErrNotSent may have been stored, or may be later.
// Even ErrRefused is no proof during a failover: the old leader can refuse a write that the new one stores.
var (
	ErrRefused  = errors.New("the key has another revision, or another write is in flight")
	ErrNotSent  = errors.New("nothing was sent")
	ErrNoBucket = errors.New("there is no such bucket")
	ErrUnusable = errors.New("this store cannot keep locks safely")

	errNotConnected = errors.New("there is no connection to NATS")
	errNotOpen      = errors.New("the bucket is not open yet")
)

// warnEvery is the least time between two warnings of one kind.
const warnEvery = time.Minute

// notSent matches ErrNotSent, and has the message of its cause.
type notSent struct{ error }

func (notSent) Is(target error) bool { return target == ErrNotSent }

// unusable matches ErrUnusable, and has a message of its own.
type unusable string

func (u unusable) Error() string { return string(u) }

func (unusable) Is(target error) bool { return target == ErrUnusable }

// Store is one bucket. It is safe for concurrent use.
type Store struct {
	Log *slog.Logger // for what an operator should know; set it before the first call

	nc     *nats.Conn
	js     jetstream.JetStream
	bucket string
	domain string

	keyPrefix   string // of the subjects in the stream
	writePrefix string // the same, as it reaches the bucket's domain from anywhere
	apiPrefix   string

	state       atomic.Pointer[state]
	batcher     batcher
	window      window
	trouble     batchTrouble
	openBatches chan struct{} // has an element for each write with parts that is in flight
	usage       usage
	sweepWish   sweepWish
	owesCensus  atomic.Bool // a sweep has cleared values that no census covers yet

	readingCopies atomic.Bool            // the last read came from a copy
	unreadable    atomic.Pointer[string] // the last key that had no copy
}

// state is what the last Refresh found.
type state struct {
	stream  jetstream.Stream
	info    Info
	batches bool  // writes may go in atomic batches
	err     error // why the bucket must not be used
	*remembered

	received time.Time // when the answer came, on this host's clock

	writtenBefore int64 // usage.written when the server was asked
}

// remembered is what a sidecar keeps of one bucket, and not of an earlier one of its name.
type remembered struct {
	copies *copies
	latest *latest
	census *censusCopy
}

func newRemembered() *remembered {
	return &remembered{copies: newCopies(), latest: newLatest(), census: newCensusCopy()}
}

// New returns the store of a bucket, in a JetStream domain or in the server's own for "". It sends nothing.
func New(nc *nats.Conn, bucket, domain string) (s *Store, err error) {
	s = &Store{
		Log: slog.New(slog.DiscardHandler), nc: nc, bucket: bucket, domain: domain, keyPrefix: "$KV." + bucket + ".", apiPrefix: APIPrefix(domain),
		openBatches: make(chan struct{}, maxOpenBatches),
		trouble:     batchTrouble{finishing: make(chan struct{}, 1), warning: rate.Sometimes{Interval: warnEvery}},
		usage:       usage{wantsRefresh: make(chan struct{}, 1), warning: rate.Sometimes{Interval: warnEvery}},
	}
	s.state.Store(&state{remembered: newRemembered(), err: errNotOpen})
	s.batcher.store, s.writePrefix = s, s.keyPrefix
	if domain != "" {
		s.writePrefix = s.apiPrefix + s.keyPrefix
	}
	s.js, err = jetstream.NewWithAPIPrefix(nc, s.apiPrefix)
	return s, err
}

func (s *Store) streamName() string { return "KV_" + s.bucket }

func (s *Store) usable() (*state, error) {
	current := s.state.Load()
	switch {
	case !s.nc.IsConnected():
		return nil, notSent{errNotConnected}
	case current.err != nil:
		return nil, notSent{current.err}
	}
	return current, nil
}
