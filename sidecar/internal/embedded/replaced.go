package embedded

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/sidecar/internal/embedded/disk"
)

const purgeWithin = time.Minute

// findReplaced must run before the server opens the files. It looks only at a lone server with one such bucket, as
// then the sidecar's own login leads to it.
func (s *Server) findReplaced() map[string]uint64 {
	buckets := s.store.Buckets()
	if len(buckets) != 1 || s.isReplica() {
		return nil
	}
	replaced, err := buckets[0].Replaced(time.Now())
	if !errors.Is(err, disk.ErrOpaque) {
		s.warnOfReplaced(err)
	}
	return replaced
}

// removeReplaced removes what [disk.Bucket.Replaced] has found. It cannot harm a lock, whose record has a later revision.
func (s *Server) removeReplaced(replaced map[string]uint64) error {
	if len(replaced) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), purgeWithin)
	defer cancel()
	nc, err := s.Dial(nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) { cancel() })) // a denied request gets no answer
	if err != nil {
		return err
	}
	defer nc.Close()
	js, _ := jetstream.New(nc) // fails only on an option
	stream, err := js.Stream(ctx, s.store.Stream())
	for subject, last := range replaced {
		if err == nil {
			err = stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(last+1))
		}
	}
	return errors.Join(err, nc.LastError())
}

func (s *Server) warnOfReplaced(err error) {
	if err != nil {
		s.settings.Log.Warn("locks that were unlocked before the crash may be held again until their leases end; natslock list shows them", "error", err)
	}
}
