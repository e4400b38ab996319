package cmdline

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// ListType is the Type of a flag whose value is names with commas between them.
const ListType = "names"

// JoinLists returns words with each list that the shell has split at its spaces, as in `--pool a, b, c`, as one word.
// It leaves at least one argument, since `--pool a, b, KEY` has a trailing comma.
func JoinLists(known *pflag.FlagSet, words []string) []string {
	for i := 0; i+1 < len(words) && words[i] != "--"; {
		// The parser decides whether the word is a list's value, and not a key or the value of another flag.
		if !Read(known, words[:i+1]).endsInOpenList(words[i]) || strings.HasPrefix(words[i+1], "-") || len(Read(known, words).args) < 2 {
			i++
			continue
		}
		words = slices.Concat(words[:i], []string{words[i] + " " + words[i+1]}, words[i+2:])
	}
	return words
}

// endsInOpenList reports whether the last word is a list that the next word continues. `a,b,` is not: who puts no space
// after the first comma may have put a key after the last.
func (l Line) endsInOpenList(lastWord string) bool {
	if l.malformed || len(l.flags) == 0 {
		return false
	}
	last := l.flags[len(l.flags)-1]
	return last.Value.Type() == ListType && last.argsBefore == len(l.args) &&
		strings.HasSuffix(lastWord, ",") && strings.Count(last.value, ",") == strings.Count(last.value, ", ")+1
}
