// Package display puts locks before people: text that is safe on a terminal, readable times and tables.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text returns s with everything that a terminal or a log would act on written as an escape: control characters,
// line separators, marks that reverse the direction of text, and bytes that are not UTF-8.
func Text(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if acts(r) || r == utf8.RuneError && size == 1 {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(s[:size]), `"`))
		} else {
			out.WriteRune(r)
		}
		s = s[size:]
	}
	return out.String()
}

// JSON returns encoded JSON with the same value, in which the characters that [Text] escapes are escaped too.
// encoding/json leaves some of them, such as the one-byte CSI, as they are.
func JSON(encoded []byte) string {
	var out strings.Builder
	for _, r := range string(encoded) {
		if !acts(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func acts(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// Word returns s as one word of a shell command, for a hint that can be pasted.
func Word(s string) string {
	const plain = "-_./:@%+=,"
	needsQuotes := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(plain, r)
	}
	if s != "" && !strings.ContainsFunc(s, needsQuotes) {
		return s
	}
	return "'" + strings.ReplaceAll(Text(s), "'", `'\''`) + "'"
}

// Span returns d in at most two units, rounded down: 850ms, 4.2s, 42s, 3m20s, 5h, 2d3h.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", max(d, 0).Milliseconds())
	case d < 10*time.Second:
		return d.Truncate(100 * time.Millisecond).String()
	case d < time.Minute:
		return d.Truncate(time.Second).String()
	case d < time.Hour:
		return twoUnits(int64(d/time.Minute), "m", int64(d%time.Minute/time.Second), "s")
	case d < day:
		return twoUnits(int64(d/time.Hour), "h", int64(d%time.Hour/time.Minute), "m")
	default:
		return twoUnits(int64(d/day), "d", int64(d%day/time.Hour), "h")
	}
}

func twoUnits(large int64, largeUnit string, small int64, smallUnit string) string {
	if small == 0 {
		return fmt.Sprint(large, largeUnit)
	}
	return fmt.Sprintf("%d%s%d%s", large, largeUnit, small, smallUnit)
}

// Clock returns t in local time, with its date unless that is the date of now.
func Clock(t, now time.Time) string {
	t = t.In(now.Location())
	if t.Format(time.DateOnly) == now.Format(time.DateOnly) {
		return t.Format(time.TimeOnly)
	}
	return t.Format(time.DateTime)
}

// Count returns "1 lock" or "2 locks".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
