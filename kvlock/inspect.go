package kvlock

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock/internal/scan"
	"github.com/natslock/natslock/kvlock/internal/store"
)

// BucketInfo is what the server says of a bucket.
type BucketInfo struct {
	Domain string
	Unsafe []string // the settings that can lose a lock, each with the reason
	Closed string   // why an export or an import has closed it, or ""

	RefusesBatches bool // tickets and sets are written in atomic batches

	ID      string // random, so it tells apart two buckets of one name
	Created time.Time

	Cluster         string // the cluster that holds the bucket, if there is one
	Leader          string // the server that takes the writes
	ServerVersion   string // of that server; empty before nats-server 2.11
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
	described := bucketInfo(info)
	described.RoundTrip = time.Since(sent)
	return described, err
}

// Bucket describes the Locker's bucket as the server last did, and sends nothing. RoundTrip is 0, and so
// is every other field until the bucket is open.
func (l *Locker) Bucket() BucketInfo { return bucketInfo(l.health.Info()) }

func bucketInfo(info store.Info) BucketInfo {
	return BucketInfo{
		Domain: info.Domain, Unsafe: info.Unsafe, Closed: info.Closed, ID: info.ID, Created: info.Created,
		RefusesBatches: info.Replicas > 0 && !info.Batches,
		Cluster:        info.Cluster, Leader: info.Leader, ServerVersion: info.ServerVersion,
		Replicas: info.Replicas, CurrentReplicas: info.CurrentReplicas,
	}
}

// Problem returns why the last check of the bucket failed, or nil. It does not wait for the store.
func (l *Locker) Problem() error { return l.health.Err() }

// Tally sums up the locks of a whole bucket.
type Tally = scan.Tally

// Tally reads the whole bucket.
func (l *Locker) Tally(ctx context.Context) (Tally, error) { return l.scanner.Tally(ctx) }
