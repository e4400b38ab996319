package record

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// MaxEndings is how many entries a list of [Endings] keeps.
const MaxEndings = 16

// End is a grant that ended or, with no How and no Token, a cancelled wait.
type End struct {
	Lease    Lease
	How      Ending
	By       string // the id of the request that did it
	Token    uint64
	At       clock.Time
	Revision uint64 // of its write
}

// Endings are the latest ends, oldest first. As JSON objects they would be most of each write to a busy key,
// so they are stored as one string: spaces separate the entries, and commas their fields. Each number is the
// difference from the entry before. The first release refuses an entry with more fields, so none can be added.
type Endings []End

const (
	fieldsOfEnd      = 6
	endingSeparators = ", "
)

// With returns the list with one more entry, and without the oldest if it was full.
func (list Endings) With(entry End) Endings {
	return append(list[max(len(list)+1-MaxEndings, 0):], entry)
}

// Of returns how the grant with the token ended, if the list still has it. A grant whose minimum hold
// was forced has a second, later entry.
func (list Endings) Of(token uint64) (End, bool) {
	if i := slices.IndexFunc(list, func(e End) bool { return e.Token == token }); i >= 0 {
		return list[i], true
	}
	return End{}, false
}

// CompleteSince reports whether the list still has every entry that was written after a revision.
func (list Endings) CompleteSince(revision uint64) bool {
	return len(list) < MaxEndings || list[0].Revision <= revision
}

func (list Endings) setRevision(revision uint64) {
	for i := range list {
		if list[i].Revision == 0 {
			list[i].Revision = revision
		}
	}
}

// MarshalText returns the stored form.
func (list Endings) MarshalText() ([]byte, error) { return list.AppendText(nil) }

// AppendText lets the encoder write the stored form straight into its own buffer.
func (list Endings) AppendText(text []byte) ([]byte, error) {
	var before End
	for i, e := range list {
		if i > 0 {
			text = append(text, ' ')
		}
		text = append(append(text, e.Lease...), ',')
		text = append(append(append(text, e.How...), ','), e.By...)
		for _, step := range []int64{int64(e.Token - before.Token), int64(e.At - before.At), int64(e.Revision - before.Revision)} {
			text = strconv.AppendInt(append(text, ','), step, 10)
		}
		before = e
	}
	return text, nil
}

// UnmarshalText reads the stored form.
func (list *Endings) UnmarshalText(text []byte) error {
	*list = nil
	var e End
	for entry := range strings.SplitSeq(string(text), " ") {
		fields := strings.Split(entry, ",")
		if len(fields) != fieldsOfEnd {
			return fmt.Errorf("an ending has %d fields, not %d", len(fields), fieldsOfEnd)
		}
		token, tokenErr := strconv.ParseInt(fields[3], 10, 64)
		at, atErr := strconv.ParseInt(fields[4], 10, 64)
		revision, revisionErr := strconv.ParseInt(fields[5], 10, 64)
		if errors.Join(tokenErr, atErr, revisionErr) != nil {
			return errors.New("an ending lacks a number")
		}
		e = End{
			Lease: Lease(fields[0]), How: Ending(fields[1]), By: fields[2],
			Token: e.Token + uint64(token), At: e.At + clock.Time(at), Revision: e.Revision + uint64(revision),
		}
		*list = append(*list, e)
	}
	return nil
}
