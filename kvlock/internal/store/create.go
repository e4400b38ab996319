package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	clusterReplicas = 3

	codeNotClustered    = 10074
	codeSubjectsOverlap = 10065

	// A new bucket's first revision is the number of ticks since the start of firstYear, so that tokens go on
	// rising over a bucket that is created anew. Until lastYear has ended, they stay below 2^53.
	tick                = 10 * time.Microsecond
	firstYear, lastYear = 2026, 2069

	askTimeWithin = 500 * time.Millisecond
)

// Create makes the bucket, unless another sidecar is faster. For 0 replicas it takes 3 on a cluster, else 1.
func (s *Store) Create(ctx context.Context, replicas int) error {
	first, err := firstRevision(s.serverTime(ctx))
	if err != nil {
		return err
	}
	_, err = s.js.CreateStream(ctx, s.settings(cmp.Or(replicas, clusterReplicas), first))
	if replicas == 0 && hasCode(err, codeNotClustered) {
		_, err = s.js.CreateStream(ctx, s.settings(1, first))
	}
	switch {
	case err == nil || errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
		return nil
	case hasCode(err, codeNotClustered):
		return fmt.Errorf("%w: the bucket %s is to have %d replicas, but the server is in no cluster", ErrUnusable, s.bucket, replicas)
	case hasCode(err, codeSubjectsOverlap):
		return fmt.Errorf("%w: another stream takes the subjects of the bucket %s", ErrUnusable, s.bucket)
	}
	return fmt.Errorf("the bucket %s cannot be created with %d replicas: %w", s.bucket, cmp.Or(replicas, clusterReplicas), err)
}

// serverTime is this host's own where the server will not tell. Before there is a stream, JetStream's replies have no time.
func (s *Store) serverTime(ctx context.Context) time.Time {
	ctx, cancel := context.WithTimeout(ctx, askTimeWithin)
	defer cancel()
	var about struct {
		Server struct{ Time time.Time }
	}
	reply, err := s.nc.RequestWithContext(ctx, "$SYS.REQ.USER.INFO", nil)
	if err != nil || json.Unmarshal(reply.Data, &about) != nil || about.Server.Time.IsZero() {
		return time.Now()
	}
	return about.Server.Time
}

func firstRevision(now time.Time) (uint64, error) {
	if year := now.UTC().Year(); year < firstYear || year > lastYear {
		return 0, fmt.Errorf("the clock says %s, and tokens start from it: set it to a date from %d to %d",
			now.UTC().Format(time.DateOnly), firstYear, lastYear)
	}
	return uint64(now.Sub(time.Date(firstYear, 1, 1, 0, 0, 0, 0, time.UTC))/tick) + 1, nil
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == code
}
