package keyname

import (
	"math/rand/v2"
	"regexp"
	"testing"
)

// token is what a KV key may have, less the dot, which would end a subject's token.
var token = regexp.MustCompile(`^[-/_=a-zA-Z0-9]*$`)

var names = map[string]string{
	"orders/42": "orders/42", "A-b_c": "A-b_c", "a.b": "a=2Eb", "a.*": "a=2E=2A", ">": "=3E",
	"a b": "a=20b", "=": "=3D", "=2E": "=3D2E", "é": "=C3=A9", "\x00\xff": "=00=FF",
}

func TestStoredNames(t *testing.T) {
	for key, name := range names {
		if got := Escape(key); got != name {
			t.Errorf("%q is stored as %q, want %q", key, got, name)
		}
	}
}

func TestForeignNamesAreNoKeys(t *testing.T) {
	for _, name := range []string{"natslock.probe", "=", "a=2", "=2e", "=41", "=ZZ", "==", "*", "a b"} {
		if key, ok := Unescape(name); ok {
			t.Errorf("%q is taken for the key %q", name, key)
		}
	}
}

// checkBothWays takes text as a key and as a name. Together the two show that each key has one name of its own.
func checkBothWays(t *testing.T, text string) {
	name := Escape(text)
	if key, ok := Unescape(name); !ok || key != text || !token.MatchString(name) || len(name) > 3*len(text) {
		t.Fatalf("%q is stored as %q, which reads as %q, %v", text, name, key, ok)
	}
	if key, ok := Unescape(text); ok && Escape(key) != text {
		t.Fatalf("%q is a second name of %q", text, key)
	}
}

func TestEachKeyHasOneName(t *testing.T) {
	const tricky = "==23DdEe.*> /a\x00\xc3\xa9"
	random := rand.New(rand.NewPCG(1, 0))
	for range 20_000 {
		text := make([]byte, random.IntN(8))
		for i := range text {
			text[i] = tricky[random.IntN(len(tricky))]
		}
		checkBothWays(t, string(text))
	}
}

func FuzzEscape(f *testing.F) {
	for key, name := range names {
		f.Add(key)
		f.Add(name)
	}
	f.Fuzz(checkBothWays)
}
