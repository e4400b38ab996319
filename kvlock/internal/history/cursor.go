package history

import (
	"cmp"
	"fmt"

	"github.com/natslock/natslock/protocol"
)

// position is a place between two entries: just before the one with this index in the message with this sequence.
type position struct {
	sequence uint64
	index    int
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.sequence, other.sequence), cmp.Compare(p.index, other.index))
}

// cursor is what a reply's next or cursor says.
type cursor struct {
	stream string // its id
	position
	// end is set in a next. It is the stream's end when the first page was read, so that every page has the same cursor.
	end uint64
}

const cursorLayout = "%8s.%d.%d.%d"

func (c cursor) String() string {
	return fmt.Sprintf(cursorLayout, c.stream, c.sequence, c.index, c.end)
}

func parseCursor(field, text string) (c cursor, fault *protocol.Error) {
	_, err := fmt.Sscanf(text, cursorLayout, &c.stream, &c.sequence, &c.index, &c.end)
	if err == nil && c.String() == text && c.sequence > 0 && c.index >= 0 && (c.end == 0) == (field == "follow") {
		return c, nil
	}
	from := map[string]string{"follow": "cursor", "after": "next"}[field]
	return c, &protocol.Error{Code: protocol.CodeInvalidRequest, Field: field, Message: field + " must be the " + from + " of an earlier history answer, unchanged"}
}
