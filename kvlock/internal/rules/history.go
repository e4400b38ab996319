package rules

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// Ended is a grant that ended, or an unlock that found none.
type Ended struct {
	Lease    Lease
	How      protocol.Ending
	By       string // the stamp of the request that did it
	Token    uint64
	At       clock.Time
	Revision uint64 // filled in like a token
}

// History is the latest endings, oldest first. As objects they would be most of each write to a busy key, so
// they are stored as one string: the entries with spaces between, and their fields, in order, with commas.
// Each number is the difference from the entry before. No digest, ending or stamp has a comma or a space.
type History []Ended

const (
	fieldsOfEnded     = 6
	historySeparators = ", "
)

func (h History) with(entry Ended) History {
	return append(h[max(len(h)+1-maxEnded, 0):], entry)
}

// MarshalText returns the stored form.
func (h History) MarshalText() (text []byte, _ error) {
	var before Ended
	for i, e := range h {
		if i > 0 {
			text = append(text, ' ')
		}
		text = append(text, string(e.Lease)+","+string(e.How)+","+e.By...)
		for _, step := range []int64{int64(e.Token - before.Token), int64(e.At - before.At), int64(e.Revision - before.Revision)} {
			text = strconv.AppendInt(append(text, ','), step, 10)
		}
		before = e
	}
	return text, nil
}

// UnmarshalText reads the stored form.
func (h *History) UnmarshalText(text []byte) error {
	*h = nil
	var e Ended
	for entry := range strings.SplitSeq(string(text), " ") {
		fields := strings.Split(entry, ",")
		if len(fields) != fieldsOfEnded {
			return fmt.Errorf("an ending has %d fields, not %d", len(fields), fieldsOfEnded)
		}
		token, tokenErr := strconv.ParseInt(fields[3], 10, 64)
		at, atErr := strconv.ParseInt(fields[4], 10, 64)
		revision, revisionErr := strconv.ParseInt(fields[5], 10, 64)
		if errors.Join(tokenErr, atErr, revisionErr) != nil {
			return errors.New("an ending lacks a number")
		}
		e = Ended{
			Lease: Lease(fields[0]), How: protocol.Ending(fields[1]), By: fields[2],
			Token: e.Token + uint64(token), At: e.At + clock.Time(at), Revision: e.Revision + uint64(revision),
		}
		*h = append(*h, e)
	}
	return nil
}
