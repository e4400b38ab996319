package disk

import (
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Replaced returns the subjects whose old message the server is about to bring back, each with its last revision.
//
// The server writes down that a message has expired, but not that a newer one has replaced it. So when it rebuilds
// its index after a crash, a key whose free record has expired gets the record before that again, with its holder.
func (b Bucket) Replaced(now time.Time) (lastRevisions map[string]uint64, err error) {
	if current, err := b.indexIsCurrent(); err != nil || current {
		return nil, err
	}
	type writes struct {
		last  uint64
		lasts bool // some write of the subject has a TTL that still runs
	}
	subjects, removed := map[string]writes{}, map[uint64]bool{}
	_, err = b.read(func(m Message) {
		if m.tombstone {
			removed[m.Revision] = true
			return
		}
		seconds, _ := strconv.Atoi(m.Header(server.JSMessageTTL))
		w := subjects[string(m.Subject)]
		subjects[string(m.Subject)] = writes{max(w.last, m.Revision), w.lasts || m.Written.Add(time.Duration(seconds)*time.Second).After(now)}
	})
	lastRevisions = map[string]uint64{}
	for subject, w := range subjects {
		if w.lasts && removed[w.last] {
			lastRevisions[subject] = w.last
		}
	}
	return lastRevisions, err
}

// indexIsCurrent reports whether the server saved its index after its last write, as it does when it stops.
func (b Bucket) indexIsCurrent() (bool, error) {
	blocks, err := b.blocks()
	if err != nil || len(blocks) == 0 {
		return true, err
	}
	index, err := os.Stat(filepath.Join(b.Dir(), "msgs", "index.db"))
	return err == nil && index.ModTime().After(blocks[len(blocks)-1].info.ModTime()), ignoreMissing(err)
}
