package record

import "github.com/natslock/natslock/kvlock/internal/clock"

// Log is the key's latest transitions, oldest first. It is safe to lose: a sidecar of the first release
// drops it when it writes, and package feed then works out what it can from the rest of the record.
type Log struct {
	Since   uint64  `json:"since,omitzero"` // the log has every transition of the writes after this revision
	Entries []Entry `json:"entries"`
	Unknown Unknown `json:",embed"`
}

// Event is a kind of transition.
type Event string

// The events.
const (
	Granted Event = "granted"
	Ended   Event = "ended"
	GaveUp  Event = "gave_up" // never in the log, as it changes no grant
	Gap     Event = "gap"     // never in the log; it stands for transitions that may have been missed
)

// Entry is one transition, of one grant or of several at once.
type Entry struct {
	Revision uint64     `json:"seq,omitzero"` // of its write, which orders the transitions of a key
	Event    Event      `json:"event"`
	How      Ending     `json:"how,omitzero"`
	By       string     `json:"by,omitzero"` // the id of the request that ended the grants
	At       clock.Time `json:"at,omitzero"` // of a forced unlock only
	Grants   []Grant    `json:"grants"`
	Unknown  Unknown    `json:",embed"`
}

// Grant names a grant in the log.
type Grant struct {
	Token   uint64  `json:"token"` // in the write that makes the grant, only its index
	Owner   string  `json:"owner,omitzero"`
	Unknown Unknown `json:",embed"`
}

func (l *Log) setRevision(revision uint64) {
	for i := range l.Entries {
		e := &l.Entries[i]
		if e.Revision != 0 {
			continue
		}
		e.Revision = revision
		for n := 0; e.Event == Granted && n < len(e.Grants); n++ {
			e.Grants[n].Token += revision * MaxGrantsPerWrite
		}
	}
}
