package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Info is what the server says of the bucket.
type Info struct {
	Now    time.Time // by the server's clock, between the request and the reply
	Domain string
	Unsafe []string // the settings that can lose a lock
	Closed string   // why an export or import has closed it; Unsafe is then empty

	sealed    bool
	oldFormat bool

	ID       string // random, so it tells apart two buckets of one name
	Created  time.Time
	Revision uint64 // of its last write

	Cluster, Leader           string
	LeaderSince               *time.Time // nil with no cluster
	ServerVersion             string     // of the leader; empty before nats-server 2.11
	Replicas, CurrentReplicas int
	Followers                 []string // the servers, other than the leader, that are up to date

	Bytes, MaxBytes int64 // MaxBytes is 0 for no limit

	Batches    bool   // it takes atomic batches
	MaxValue   int    // the largest value that can be both written and read back, under any key
	HintPrefix string // has the ID in it
}

// Describe asks about the bucket, and changes nothing.
func (s *Store) Describe(ctx context.Context) (Info, error) {
	found, err := s.fetchState(ctx)
	return found.info, err
}

// Refresh asks about the bucket. Reads and writes are allowed from then on if the bucket is safe, and refused if it is not.
// Only one goroutine may call it.
func (s *Store) Refresh(ctx context.Context) (Info, error) {
	if version := s.nc.ConnectedServerVersion(); version != "" { // it is empty while there is no connection
		if err := checkVersion("the connected server", version); err != nil {
			return Info{}, s.disable(err)
		}
	}
	written := s.usage.written.Load()
	found, err := s.fetchState(ctx)
	if err != nil {
		return Info{}, err
	}
	if err := s.check(&found.info); err != nil {
		return Info{}, s.disable(err)
	}
	if found.info.oldFormat {
		return Info{}, s.disable(ErrOldFormat)
	}
	found.writtenBefore = written
	s.state.Store(&found)
	s.warnIfFull(&found.info)
	return found.info, nil
}

func (s *Store) check(info *Info) error {
	if err := checkVersion("the server that holds the bucket "+s.bucket, info.ServerVersion); err != nil {
		return err
	}
	switch {
	case info.Closed != "" && info.sealed:
		return unusable(info.Closed)
	case info.Closed != "": // a sidecar must stay up, since the import may need its embedded server
		return errors.New(info.Closed)
	case len(info.Unsafe) > 0:
		return fmt.Errorf("%w: in the bucket %s, %s; change that, or name a new bucket for natslock to create",
			ErrUnusable, s.bucket, strings.Join(info.Unsafe, "; "))
	}
	return nil
}

func (s *Store) disable(why error) error {
	closed := *s.state.Load()
	closed.err = why
	s.state.Store(&closed)
	return why
}

func (s *Store) fetchState(ctx context.Context) (state, error) {
	if !s.nc.IsConnected() {
		return state{}, errNotConnected
	}
	stream, err := s.js.Stream(ctx, s.streamName())
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return state{}, fmt.Errorf("%w: %s", ErrNoBucket, s.bucket)
	case errors.Is(err, nats.ErrNoResponders):
		return state{}, fmt.Errorf("JetStream does not answer: it is off, it is starting, or the domain is wrong or cut off (%w)", err)
	case err != nil:
		return state{}, fmt.Errorf("JetStream does not answer: %w", err)
	}
	info := stream.CachedInfo()
	found, before := state{stream: stream, info: s.infoOf(info), batches: batchesShareFsync(&info.Config), received: time.Now()}, s.state.Load()
	if found.remembered = before.remembered; found.info.ID != before.info.ID {
		found.remembered = newRemembered()
	}
	if found.census.Load().readTo > found.info.Revision { // the bucket may have been restored, and will then use those revisions again
		found.census.forget()
	}
	return found, nil
}

// fetchWithCensus is fetchState, with the census as it was just before.
func (s *Store) fetchWithCensus(ctx context.Context) (*state, *census, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	current, err := s.usable()
	if err != nil {
		return nil, nil, err
	}
	last, err := s.censusAsOf(ctx, current, time.Now())
	if err != nil {
		return nil, nil, err
	}
	found, err := s.fetchState(ctx)
	if err == nil && (found.info.ID != current.info.ID || found.info.Revision < last.readTo) {
		err = errors.New("the bucket has been replaced or restored")
	}
	return &found, last, err
}

func (s *Store) infoOf(stream *jetstream.StreamInfo) Info {
	config := &stream.Config
	info := Info{Now: stream.TimeStamp, Domain: stream.Domain, Unsafe: s.unsafe(config), Replicas: config.Replicas, CurrentReplicas: 1}
	info.Closed, info.sealed = s.closed(config), config.Sealed
	if info.Closed != "" {
		info.Unsafe = nil
	}
	info.oldFormat = config.Metadata[formatKey] == ""
	info.Created, info.Revision, info.MaxValue = stream.Created, stream.State.LastSeq, s.maxValue()
	info.Bytes, info.MaxBytes = int64(stream.State.Bytes), max(config.MaxBytes, 0)
	info.ServerVersion, info.Batches = config.Metadata[versionKey], config.AllowAtomicPublish
	if config.RePublish != nil {
		info.HintPrefix = strings.TrimSuffix(config.RePublish.Destination, ">")
		info.ID = strings.TrimSuffix(strings.TrimPrefix(info.HintPrefix, s.hintRoot()), ".")
	}
	if stream.Cluster != nil {
		info.Cluster, info.Leader, info.LeaderSince = stream.Cluster.Name, stream.Cluster.Leader, stream.Cluster.LeaderSince
		for _, replica := range stream.Cluster.Replicas {
			if replica.Current && !replica.Offline {
				info.CurrentReplicas, info.Followers = info.CurrentReplicas+1, append(info.Followers, replica.Name)
			}
		}
	}
	return info
}

// fetchUsable is fetchState for a bucket that must be open.
func (s *Store) fetchUsable(ctx context.Context) (*state, error) {
	if _, err := s.usable(); err != nil {
		return nil, err
	}
	found, err := s.fetchState(ctx)
	return &found, err
}

// ID returns what tells this bucket from an earlier one of its name.
func (s *Store) ID() string { return s.state.Load().info.ID }

// SeenRevision returns the revision that the bucket had reached at the last Refresh.
func (s *Store) SeenRevision() uint64 { return s.state.Load().info.Revision }
