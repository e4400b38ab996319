package protocol

import (
	"fmt"
	"unicode/utf8"

	"github.com/natslock/natslock/internal/invisible"
)

// invisibleNames has the characters that files and pasted text most often bring along.
var invisibleNames = map[rune]string{
	'\u00ad': "soft hyphen",
	'\u200b': "zero-width space",
	'\u200c': "zero-width non-joiner",
	'\u200d': "zero-width joiner",
	'\u200e': "left-to-right mark",
	'\u200f': "right-to-left mark",
	'\u2060': "word joiner",
	'\ufeff': "byte order mark",
}

// checkKeyEdges refuses a key that would be a second lock with the look of another. It is for lock requests only:
// earlier versions granted such keys, and their holders must still be able to renew and end them.
func checkKeyEdges(key string) *Error {
	first, _ := utf8.DecodeRuneInString(key)
	last, size := utf8.DecodeLastRuneInString(key)
	switch {
	case invisible.At(key, 0):
		return invisibleEdge("begins", first)
	case invisible.At(key, len(key)-size):
		return invisibleEdge("ends", last)
	}
	return nil
}

func invisibleEdge(verb string, r rune) *Error {
	name := fmt.Sprintf("%U", r)
	if known, ok := invisibleNames[r]; ok {
		name += " (" + known + ")"
	}
	return invalid("key", fmt.Sprintf("key %s with the invisible character %s, as text from a file or a paste can; remove it", verb, name))
}
