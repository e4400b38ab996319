package sim

import (
	"time"

	"github.com/natslock/natslock/kvlock/internal/retention"
)

// Subject is the model of what a server keeps of one subject, in memory and in its files. Its zero value has nothing.
type Subject struct {
	newest message // it may be past its TTL
	// dropped is a message that a newer one has replaced. The files do not say so, and a crash brings it back.
	// Of several it is the one that would count for longest, as the server may have compacted the others away.
	dropped message
}

type message struct {
	entry
	terms   retention.Terms
	removed moment // by its TTL
}

// Put stores a message.
func (s *Subject) Put(now, late time.Duration, revision uint64, value []byte, terms retention.Terms) {
	if replaced := s.last(now); replaced.expires >= s.dropped.expires {
		s.dropped = replaced
	}
	s.newest = message{entry: entry{revision: revision, value: value, expires: never}, terms: terms, removed: never}
	if terms.Lifetime < never-now-late {
		s.newest.expires = now + terms.Lifetime + late
	}
	if terms.TTL > 0 {
		s.newest.removed = now + terms.TTL + late
	}
}

// Crash restarts the server from its files. What comes back has lost its TTL.
func (s *Subject) Crash(now time.Duration) {
	if s.LastRevision(now) == 0 && s.dropped.revision != 0 {
		s.newest, s.newest.removed = s.dropped, never
	}
}

// LastRevision returns the revision of the message that a read finds, or 0.
func (s *Subject) LastRevision(now time.Duration) uint64 { return s.last(now).revision }

func (s *Subject) last(now moment) message {
	if now >= s.newest.removed {
		return message{terms: retention.Terms{Short: true}}
	}
	return s.newest
}
