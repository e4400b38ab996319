package embedded

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natslock/natslock/sidecar/internal/embedded/disk"
)

// ErrDamaged is wrapped by the error of a server whose data directory lacks writes that it acknowledged.
var ErrDamaged = errors.New("the store is damaged, or an older copy was put back")

const replicaCure = "while the cluster's other servers run, empty this data directory and start again: it then copies their locks"

// isReplica reports whether the bucket's writes go through a cluster's log. The server syncs that log and not
// the blocks, so after a crash the blocks may rightly lack writes. Only a clean stop says what they must hold.
func (s *Server) isReplica() bool { return s.Clustered() || hasFiles(s.DataDir(), clusterFiles) }

// inspect returns what is in a bucket's files, or an error that wraps ErrDamaged.
func (s *Server) inspect(b disk.Bucket) (disk.Inspection, error) {
	if s.isReplica() && !b.Marked() {
		return disk.Inspection{}, nil
	}
	found, err := b.Inspect()
	if err != nil || len(found.Damage) == 0 {
		return found, err
	}
	cure := "run `natslock recover` with NATSLOCK_DATA_DIR=" + s.DataDir()
	if s.isReplica() {
		cure = replicaCure
	}
	return found, fmt.Errorf("%w: in %s, %s; nothing is granted, since a lock could be granted twice; %s",
		ErrDamaged, b.Dir(), strings.Join(found.Damage, ", and "), cure)
}

// CheckFiles returns the error that Start would give for damaged files. It changes nothing,
// and returns nil while a sidecar uses them.
func (s *Server) CheckFiles() error {
	if inUse(s.DataDir()) {
		return nil
	}
	for _, b := range s.store.Buckets() {
		if _, err := s.inspect(b); err != nil {
			return err
		}
	}
	return nil
}

// prepareFiles refuses damaged files, and returns the accounts in which the server must find the bucket.
func (s *Server) prepareFiles() (accounts []string, err error) {
	for _, b := range s.store.Buckets() {
		if err := b.DropExpiryIndex(); err != nil {
			return nil, err
		}
		found, err := s.inspect(b)
		switch {
		case errors.Is(err, disk.ErrOpaque):
			s.settings.Log.Warn("damage to the data directory will not be noticed", "error", err)
			continue
		case err != nil:
			return nil, err
		case found.BadMarks != nil:
			s.settings.Log.Warn("a mark cannot be read, so the loss of the last writes would not have been noticed", "error", found.BadMarks)
		}
		if s.isReplica() {
			if err := b.Unmark(); err != nil {
				return nil, err
			}
			continue
		}
		s.reportMarkError(b.Mark(found.Intact)) // a full disk must not stop the start
		if !found.LastWrite.IsZero() {
			accounts = append(accounts, b.Account)
		}
	}
	return accounts, nil
}

// checkOpened refuses a server that could not open the bucket's files, as on a full disk.
// It would say that there is no bucket, and the sidecar would create an empty one over them.
func (s *Server) checkOpened(started *server.Server, accounts []string) error {
	for _, name := range accounts {
		// The files of an account that is no longer configured are not in use.
		if account, err := started.LookupAccount(name); err != nil || !account.JetStreamEnabled() {
			continue
		}
		state, err := started.JszAccount(&server.JSzOptions{Account: name, Streams: true})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(state.Streams, func(stream server.StreamDetail) bool { return stream.Name == s.store.Stream() }) {
			return fmt.Errorf("the embedded server could not open the bucket in %s; its warning in the log says why", s.DataDir())
		}
	}
	return nil
}

func (s *Server) markStopped() {
	for _, b := range s.store.Buckets() {
		if err := b.MarkStopped(); !errors.Is(err, disk.ErrOpaque) {
			s.reportMarkError(err)
		}
	}
}

// reportMarkError logs the first of a run of failures.
func (s *Server) reportMarkError(err error) {
	if err != nil && !s.markFailing {
		s.settings.Log.Warn("a mark cannot be written, so the loss of the latest writes would not be noticed", "error", err)
	}
	s.markFailing = err != nil
}
