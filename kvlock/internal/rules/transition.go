package rules

import (
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/record"
)

const (
	// maxOldLogEntries is how many entries of earlier writes a record keeps, for readers that missed those writes.
	maxOldLogEntries = 4
	// forceLoggedFor keeps a forced unlock in the log for longer. It can end more grants than the record's
	// list of endings has room for, and each of their holders must be able to learn why.
	forceLoggedFor = 10 * time.Second
)

// Transition is one thing that happened to one grant.
type Transition struct {
	Event record.Event
	Token uint64 // in the draft that makes the grant, only its index
	Owner string

	How record.Ending // with record.Ended; "" if that is no longer known
	By  string        // the id of the request that ended the grant, if one did

	// Only the sidecar that writes an ending knows these.
	Held    time.Duration
	Revoked bool // no client was ever told of the grant
}

// nextLog returns the end of the stored log, followed by the draft's own transitions.
func (d *Draft) nextLog() record.Log {
	log := d.Log
	if len(d.Transitions) == 0 {
		return log
	}
	if len(log.Entries) == 0 {
		log.Since = d.Revision
	}
	cut := max(len(log.Entries)-maxOldLogEntries, 0)
	dropped, kept := log.Entries[:cut], log.Entries[cut:]
	log.Entries = make([]record.Entry, 0, len(kept)+len(d.Transitions)+1)
	for _, e := range slices.Backward(dropped) {
		if len(log.Entries) == 0 && e.How == record.Forced && d.Now.Early.Sub(e.At) < forceLoggedFor {
			log.Entries = append(log.Entries, e)
		} else {
			log.Since = max(log.Since, e.Revision)
		}
	}
	log.Entries = append(append(log.Entries, kept...), d.logEntries()...)
	return log
}

// logEntries puts transitions that follow each other, and differ only in their grant, into one entry.
func (d *Draft) logEntries() (entries []record.Entry) {
	for i, t := range d.Transitions {
		if before := d.Transitions[max(i-1, 0)]; i == 0 || before.Event != t.Event || before.How != t.How || before.By != t.By {
			entries = append(entries, record.Entry{Event: t.Event, How: t.How, By: t.By})
		}
		e := &entries[len(entries)-1]
		e.Grants = append(e.Grants, record.Grant{Token: t.Token, Owner: t.Owner})
		if t.How == record.Forced {
			e.At = d.Now.Early
		}
	}
	return entries
}
