package retention

import (
	"encoding/binary"
	"slices"
)

// Census lists the values that a bucket still had at some moment. Any other message up to its revision had been replaced
// or had passed by then, and so is ruled out for good. An old census stays true, and only rules out less than a new one.
// The zero value rules out nothing.
type Census struct {
	UpTo uint64
	Live []uint64 // revisions in rising order, and none above UpTo
}

// RulesOut reports whether the message with a revision must be taken as missing.
func (c Census) RulesOut(revision uint64) bool {
	if revision == 0 || revision > c.UpTo {
		return false
	}
	_, live := slices.BinarySearch(c.Live, revision)
	return !live
}

// Encode returns the stored form. It is a list of varints: UpTo, and then how far each live revision is below the one before.
func (c Census) Encode() []byte {
	value, before := binary.AppendUvarint(nil, c.UpTo), c.UpTo
	for _, revision := range slices.Backward(c.Live) {
		value, before = binary.AppendUvarint(value, before-revision), revision
	}
	return value
}

// DecodeCensus reads the value that is stored at a revision. One that no sidecar can have written rules out nothing.
func DecodeCensus(value []byte, revision uint64) (c Census) {
	var size int
	if c.UpTo, size = binary.Uvarint(value); size <= 0 || c.UpTo >= revision {
		return Census{}
	}
	for before := c.UpTo; len(value) > size; {
		value = value[size:]
		var gap uint64
		if gap, size = binary.Uvarint(value); size <= 0 || gap >= before {
			return Census{}
		}
		before -= gap
		c.Live = append(c.Live, before)
	}
	slices.Reverse(c.Live)
	return c
}
