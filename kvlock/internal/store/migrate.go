package store

// A bucket from before format 3 has replaced values in the server's files, and nothing that rules them out. So the
// migration shuts the earlier releases out, and takes a first census. Each step can be repeated, by any sidecar.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// formatKey is in the stream's metadata once the bucket is in format 3.
	formatKey, format = "natslock_format", "3"

	// listenerTimeout is how long the server gets to say that a subject has no subscriber.
	listenerTimeout = time.Second
	// updateTimeout ends the wait for an update that the server has denied, and so does not answer.
	updateTimeout = 5 * time.Second
)

// ErrOldFormat says that the bucket needs [Store.Migrate].
var ErrOldFormat = errors.New("the bucket is in an earlier release's format, and is being migrated")

// Migrate brings a bucket to format 3.
func (s *Store) Migrate(ctx context.Context) error {
	found, err := s.stateWithin(ctx)
	if err != nil || !found.info.oldFormat {
		return err
	}
	if found.stream.CachedInfo().Config.MaxMsgSize != anySize {
		if err := s.beginMigration(ctx, &found); err != nil {
			return fmt.Errorf("the bucket %s must be migrated from an earlier release's format, but %w", s.bucket, err)
		}
	}
	if err := s.finishMigration(ctx); err != nil {
		return fmt.Errorf("the migration of the bucket %s has not finished: %w", s.bucket, err)
	}
	s.Log.Info("the bucket has been migrated to format 3")
	return nil
}

func (s *Store) stateWithin(ctx context.Context) (state, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	return s.fetchState(ctx)
}

// beginMigration makes the change after which earlier releases refuse the bucket.
func (s *Store) beginMigration(ctx context.Context, found *state) error {
	// Every sidecar that has opened this very bucket listens for heartbeats. A subscriber to a subject that no sidecar takes
	// has a wildcard, and hides the answer. Going on is safe even so, as an older sidecar then stops using the bucket.
	if prefix := found.info.HintPrefix; s.hasListener(ctx, prefix+peersSubject) && !s.hasListener(ctx, prefix+"peers.nobody") {
		return errors.New("a sidecar of that release is still running; stop them all, and this one goes on")
	}
	ctx, cancel := context.WithTimeout(ctx, updateTimeout)
	defer cancel()
	err := s.change(ctx, func(c *jetstream.StreamConfig) { c.MaxMsgSize = anySize })
	if err != nil {
		return fmt.Errorf("its settings were not changed; this user must be allowed to publish to %sSTREAM.UPDATE.%s: %w", s.apiPrefix, s.streamName(), err)
	}
	return nil
}

func (s *Store) hasListener(ctx context.Context, subject string) bool {
	ctx, cancel := context.WithTimeout(ctx, listenerTimeout)
	defer cancel()
	_, err := s.nc.RequestWithContext(ctx, subject, nil)
	return !errors.Is(err, nats.ErrNoResponders)
}

func (s *Store) finishMigration(ctx context.Context) error {
	found, err := s.stateWithin(ctx)
	if err != nil || !found.info.oldFormat { // another sidecar was faster
		return err
	}
	if found.stream.CachedInfo().Config.MaxMsgSize != anySize {
		return errors.New("the bucket's leader does not have the new settings yet")
	}
	open, err := New(s.nc, s.bucket, s.domain) // s takes no write until the migration is over
	if err != nil {
		return err
	}
	found.remembered = newRemembered()
	open.state.Store(&found)
	if err := open.takeCensus(ctx); err != nil {
		return err
	}
	return s.change(ctx, func(c *jetstream.StreamConfig) { c.Metadata[formatKey] = format })
}
