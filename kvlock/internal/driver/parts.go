package driver

import (
	"maps"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/rules"
)

// maxPartsRead is how many parts are read at once.
const maxPartsRead = 512

// parts are the key's entries and pages that the last fold asked for. Reads of parts and writes take turns, so
// that neither a flood of tickets nor a part that cannot be read holds up an unlock.
type parts struct {
	stored   rules.Parts
	seen     map[record.PartName]sighting // has the same names as stored
	missing  []record.PartName            // the next read fetches them
	justRead bool                         // parts have been asked for since the last acknowledged write
}

// sighting is when a part was last known to be current.
type sighting struct {
	at      clock.Instant
	changes uint64 // the record's Changes.Count by then, or an earlier one
}

func (ps *parts) set(name record.PartName, part *record.Part, seen sighting) {
	if ps.stored == nil {
		ps.stored, ps.seen = rules.Parts{}, map[record.PartName]sighting{}
	}
	ps.stored[name], ps.seen[name] = part, seen
}

func (ps *parts) drop(name record.PartName) {
	delete(ps.stored, name)
	delete(ps.seen, name)
}

func (ps *parts) readBefore(name record.PartName, at clock.Instant) bool {
	seen, stored := ps.seen[name]
	return stored && seen.at < at
}

func (ps *parts) changesAt(name record.PartName, otherwise uint64) uint64 {
	if seen, stored := ps.seen[name]; stored {
		return seen.changes
	}
	return otherwise
}

// keepFor drops the parts that a plan has no use for, and notes those that it lacks.
func (ps *parts) keepFor(p *plan) {
	ps.missing = nil
	if len(ps.stored)+len(p.draft.Wanted) == 0 {
		return
	}
	wanted := make(map[record.PartName]bool, len(p.draft.Wanted))
	for _, name := range p.draft.Wanted {
		wanted[name] = true
		if (ps.stored[name] == nil || slices.Contains(p.outdated, name)) && len(ps.missing) < maxPartsRead {
			ps.missing = append(ps.missing, name)
		}
	}
	for name := range maps.Keys(ps.stored) {
		if !wanted[name] {
			ps.drop(name)
		}
	}
}

// written takes in the parts of an acknowledged write. Their revisions lead up to the record's.
func (ps *parts) written(writes []rules.PartWrite, stored *record.Record, sent clock.Instant) {
	ps.justRead = false
	for i, w := range writes {
		if w.Part != nil {
			w.Part.Revision = stored.Revision - uint64(len(writes)-i)
			ps.set(w.Name, w.Part, sighting{at: sent, changes: stored.Tickets.Changes.Count})
		}
	}
}

// doubt has the parts of a write that failed read again, along with the record.
func (ps *parts) doubt(writes []rules.PartWrite) {
	for _, w := range writes {
		if ps.drop(w.Name); w.Checked && !slices.Contains(ps.missing, w.Name) {
			ps.missing = append(ps.missing, w.Name)
		}
	}
}
