package store

import (
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/mod/semver"
)

const (
	bucketIDLength = 8
	// anySize is a max_msg_size that limits nothing. The releases before format 3 refuse a bucket that has one.
	anySize = math.MaxInt32
)

func (s *Store) hintRoot() string { return "natslock.hint." + s.bucket + "." }

// settings returns the settings of a new bucket. Its hints carry a random id, since they cross
// leaf links, beyond which another bucket may have the same name.
func (s *Store) settings(replicas int, firstRevision uint64) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: s.streamName(), Description: "natslock: one record for each lock", Subjects: []string{s.keyPrefix + ">"},
		Storage: jetstream.FileStorage, Replicas: replicas, FirstSeq: firstRevision,
		MaxMsgsPerSubject: 1, MaxMsgSize: anySize, Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true,
		AllowMsgTTL: true, AllowAtomicPublish: true, Metadata: map[string]string{formatKey: format},
		RePublish: &jetstream.RePublish{Source: s.keyPrefix + ">", Destination: s.hintRoot() + rand.Text()[:bucketIDLength] + ".>"},
	}
}

// unsafe names the settings under which a lock can be lost, stuck or given twice.
func (s *Store) unsafe(c *jetstream.StreamConfig) (found []string) {
	toMigrate := c.MaxMsgSize <= 0 && c.Metadata[formatKey] == ""
	for _, check := range []struct {
		wrong bool
		why   string
	}{
		{!c.AllowMsgTTL, "allow_msg_ttl is off, so records never expire"},
		{c.SubjectDeleteMarkerTTL != 0, "subject_delete_marker_ttl is set, and a marker can erase a newer write"},
		{c.MaxMsgsPerSubject != 1, "the history (max_msgs_per_subject) is not 1, so an older record can come back"},
		{c.MaxAge != 0, "max_age is set, which ends locks early"},
		{c.MaxBytes > 0 && c.MaxBytes < minMaxBytes, "max_bytes is under 8 MiB, which leaves too little room to keep for unlocks"},
		{c.MaxBytes > 0 && c.Discard != jetstream.DiscardNew, "max_bytes is set and discard is old, so a full bucket drops locks"},
		{c.MaxMsgs > 0, "max_msgs is set, and a full bucket drops locks or refuses an unlock"},
		{c.MaxMsgSize != anySize && !toMigrate, "max_msg_size is not 2147483647, the one value that fits every record and keeps earlier releases out"},
		{c.DiscardNewPerSubject, "discard_new_per_subject is on, which refuses an unlock"},
		{c.Storage != jetstream.FileStorage, "the storage is memory, so a restart loses locks and repeats tokens"},
		{c.PersistMode == jetstream.AsyncPersistMode, "persist_mode is async, so a crash loses acknowledged locks"},
		{c.AllowDirect, "allow_direct is on, so followers answer with stale records"},
		{c.Retention != jetstream.LimitsPolicy, "the retention is not limits, so a consumer removes records"},
		{c.Mirror != nil || len(c.Sources) > 0, "it is a mirror or has sources, whose writes have no revision check"},
		{c.SubjectTransform != nil && *c.SubjectTransform != s.importTransform() || !slices.Equal(c.Subjects, []string{s.keyPrefix + ">"}), "its subjects are not those of a KV bucket"},
		{c.NoAck || c.Sealed || c.AllowMsgCounter, "it is sealed, a counter or has no_ack, so it acknowledges no lock"},
		{!s.sendsHints(c.RePublish), "it does not republish its records to " + s.hintRoot() + "<id>.>, so waiters are not woken"},
	} {
		if check.wrong {
			found = append(found, check.why)
		}
	}
	return found
}

func (s *Store) sendsHints(r *jetstream.RePublish) bool {
	return r != nil && !r.HeadersOnly && r.Source == s.keyPrefix+">" &&
		strings.HasPrefix(r.Destination, s.hintRoot()) && strings.HasSuffix(r.Destination, ".>")
}

// MinServerVersion is the oldest nats-server that locks are tested on.
const MinServerVersion = "2.14.0"

// versionKey is where a stream's leader puts its own version in the stream's metadata, since nats-server 2.11.
const versionKey = "_nats.ver"

// checkVersion refuses a server that is too old. Behind a leaf node or in a cluster, the connected server may not be the bucket's.
func checkVersion(server, version string) error {
	if version == "" {
		version = "from before 2.11"
	} else if !isOlder(version, MinServerVersion) {
		return nil
	}
	return fmt.Errorf("%w: %s runs nats-server %s; upgrade it to %s or later", ErrUnusable, server, version, MinServerVersion)
}

func isOlder(version, than string) bool { return semver.Compare("v"+version, "v"+than) < 0 }
