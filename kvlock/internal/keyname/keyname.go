// Package keyname turns any key into one token of a NATS subject, and back.
package keyname

import (
	"encoding/hex"
	"strings"
)

const (
	escape    = '='
	hexDigits = "0123456789ABCDEF"
)

// Escape keeps letters, digits and -_/ as they are, and writes every other byte as = and two hex digits.
func Escape(key string) string {
	var name strings.Builder
	name.Grow(len(key))
	for _, c := range []byte(key) {
		if plain(c) {
			name.WriteByte(c)
		} else {
			name.Write([]byte{escape, hexDigits[c>>4], hexDigits[c&15]})
		}
	}
	return name.String()
}

// Unescape returns the key of a name, and whether [Escape] makes that name.
func Unescape(name string) (string, bool) {
	key, rest, found := strings.Cut(name, string(escape))
	bytes := []byte(key)
	for found {
		var err error
		if bytes, err = hex.AppendDecode(bytes, []byte(rest[:min(2, len(rest))])); err != nil {
			return "", false
		}
		key, rest, found = strings.Cut(rest[min(2, len(rest)):], string(escape))
		bytes = append(bytes, key...)
	}
	key = string(bytes)
	return key, Escape(key) == name
}

func plain(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '/'
}
