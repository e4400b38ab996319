package record

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestTextBytesIsNeverBelowWhatIsStored(t *testing.T) {
	for _, character := range []string{"a", "é", "\x01", "\n", `"`, `\`, "\x7f", "\u2028", "\u2029", "😀"} {
		text := strings.Repeat(character, 10)
		quoted, err := json.Marshal(text)
		if stored := len(quoted) - len(`""`); err != nil || textBytes(text) < stored {
			t.Errorf("%+q takes %d bytes, but is counted as %d (%v)", text, stored, textBytes(text), err)
		}
	}
}
