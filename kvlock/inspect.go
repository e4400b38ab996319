package kvlock

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// BucketInfo is what the server says of a bucket.
type BucketInfo struct {
	Domain string
	Unsafe []string // the settings that can lose a lock, each with the reason

	Leader          string // the server that takes the writes, if the bucket is on a cluster
	Replicas        int
	CurrentReplicas int // those that are up to date, with the leader

	RoundTrip time.Duration
}

// Inspect describes the bucket that options name, and changes nothing. A missing one gives [ErrNoBucket].
func Inspect(ctx context.Context, nc *nats.Conn, options Options) (BucketInfo, error) {
	bucket, err := options.newStore(nc)
	if err != nil {
		return BucketInfo{}, err
	}
	sent := time.Now()
	info, err := bucket.Describe(ctx)
	return BucketInfo{
		Domain: info.Domain, Unsafe: info.Unsafe, Leader: info.Leader,
		Replicas: info.Replicas, CurrentReplicas: info.CurrentReplicas, RoundTrip: time.Since(sent),
	}, err
}
