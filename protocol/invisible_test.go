package protocol_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/natslock/natslock/protocol"
)

const scotland = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"

func TestALockRefusesAnInvisibleCharacterAtAnEdgeOfItsKey(t *testing.T) {
	keys := map[string]rune{"❤\ufe0f\ufe0f": '\ufe0f', "👩\u200d": '\u200d', "🏴\U000e0067": '\U000e0067', scotland + "\U000e007f": '\U000e007f'}
	for _, r := range "\ufeff\u200b\u200c\u200d\u200e\u202c\u2060\u2069\u00ad\u034f\u180e\u2800\u3164\ufe0f\U000e0041\U000e007f\U000e0100" {
		keys[string(r)], keys[string(r)+"job"], keys["job"+string(r)], keys["é"+string(r)] = r, r, r, r
	}
	for key, r := range keys {
		_, err := protocol.ParseRequest([]byte(`{"key":`+quote(key)+`}`), protocol.OpLock)
		if err == nil || err.Field != "key" || !strings.Contains(err.Message, fmt.Sprintf("%U", r)) {
			t.Errorf("%+q: got %v, not a refusal that names %U", key, err, r)
		}
	}
}

func TestEveryOtherOperationTakesSuchAKey(t *testing.T) {
	for _, op := range protocol.Ops() {
		fields := protocol.Fields(op)
		if op == protocol.OpLock || !slices.Contains(fields, "key") {
			continue
		}
		req := protocol.Request{Op: op, Key: "\ufeffjob\u200b", All: op == protocol.OpForceUnlock}
		if slices.Contains(fields, "lease") {
			req.Lease = "l"
		}
		if op == protocol.OpAwait {
			req.Owner = "o"
		}
		if checked, err := req.Checked(); err != nil || checked.Key != req.Key {
			t.Errorf("%s: got %+q and %v", op, checked.Key, err)
		}
	}
}

func TestALockTakesWordsAndEmojiThatNeedInvisibleCharacters(t *testing.T) {
	for _, key := range []string{
		"می\u200cخواهم", "അവന്\u200d", "葛\U000e0100", "\u0600١٢", "a\u200db", "a\u200bb",
		"👩\u200d🔧", "❤\ufe0f", "☺\ufe0e", "ℹ\ufe0f", "‼\ufe0f", "1\ufe0f\u20e3", "🏃\u200d♀\ufe0f", "team/" + scotland,
	} {
		if _, err := (protocol.Request{Op: protocol.OpLock, Key: key}).Checked(); err != nil {
			t.Errorf("%+q: %v", key, err)
		}
	}
}
