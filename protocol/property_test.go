package protocol_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/natslock/natslock/protocol"
)

const generatedLines = 3000

func FuzzParseRequest(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 40 {
		f.Add(randomLine(random), false)
	}
	f.Add([]byte("\ufeff"+`{"key":"e\u0301\ud83d\udd12","id":"<\ud800>","ttl_ms":1.5e3}`+"\r\n"), true)
	f.Fuzz(func(t *testing.T, data []byte, overNATS bool) {
		var subjectOp protocol.Op
		if overNATS {
			subjectOp = protocol.OpLock
		}
		checkParse(t, data, subjectOp)
	})
}

func TestGeneratedAndDamagedLines(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(2, 2)), 0
	for range generatedLines {
		line := randomLine(random)
		if checkParse(t, line, "") {
			accepted++
		}
		line[random.IntN(len(line))] = byte(random.Uint32())
		checkParse(t, line, "")
	}
	if accepted < generatedLines/10 || accepted > generatedLines*9/10 {
		t.Errorf("%d of %d lines were accepted, so one side is hardly tested", accepted, generatedLines)
	}
}

func TestKeysAreEqualExactlyWhenTheirNFCIs(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(3, 3)), []rune("aAeé\u0301\u0323Å\u212b\ufb01한\u1100\u1161./*\\\ufffd🔒")
	for range generatedLines {
		runes := make([]rune, 1+random.IntN(6))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		key := string(runes)
		for _, spelling := range []string{key, norm.NFD.String(key)} {
			if got := mustParse(t, `{"op":"status","key":`+quote(spelling)+`}`).Key; got != norm.NFC.String(key) {
				t.Fatalf("%+q became %+q", spelling, got)
			}
		}
	}
}

// checkParse tests what holds for any input, and reports whether it was accepted.
func checkParse(t *testing.T, data []byte, subjectOp protocol.Op) bool {
	t.Helper()
	req, refusal := protocol.ParseRequest(data, subjectOp)
	if refusal != nil {
		line, err := json.Marshal(req.ErrorReply(refusal))
		if err != nil || bytes.ContainsAny(line, "\r\n") || refusal.Message == "" || strings.ContainsFunc(refusal.Message, unicode.IsControl) {
			t.Fatalf("%q: the refusal %#v is not one clean line (%v)", data, refusal, err)
		}
		return false
	}
	lease, patience := req.LeaseLength(), req.Patience()
	if lease < protocol.MinTTL || lease > protocol.MaxTTL || patience < 0 || patience > protocol.MaxWait {
		t.Fatalf("%q: accepted with a lease of %v and a patience of %v", data, lease, patience)
	}
	req.ID = nil // encoding may spell it differently
	line, _ := json.Marshal(req)
	if again, err := protocol.ParseRequest(line, ""); err != nil || !reflect.DeepEqual(again, req) {
		t.Fatalf("%q: read as %+v, but written and read again as %+v (%v)", data, req, again, err)
	}
	return true
}

// randomLine returns a request whose fields mostly suit their operation and their type.
func randomLine(random *rand.Rand) []byte {
	op := pick(random, protocol.Ops()...)
	members := []string{fmt.Sprintf(`"op":%q`, op)}
	names := append(protocol.Fields(op), "id")
	if stray := pick(random, "ttl", "prefix", "token", "bind"); random.IntN(20) == 0 && !slices.Contains(names, stray) {
		names = append(names, stray)
	}
	for _, name := range names {
		if name == "key" && random.IntN(20) > 0 || random.IntN(3) == 0 {
			members = append(members, fmt.Sprintf("%q:%s", name, randomValue(random, name)))
		}
	}
	random.Shuffle(len(members), reflect.Swapper(members))
	return []byte("{" + strings.Join(members, ",") + "}")
}

func randomValue(random *rand.Rand, name string) string {
	switch {
	case random.IntN(8) == 0:
		return pick(random, `null`, `null`, `""`, `" a"`, `"\n"`, `0`, `-1`, `0.5`, `99`, `257`, `1e10`, `true`, `[]`, `{}`)
	case strings.HasSuffix(name, "_ms"):
		return pick(random, `100`, `999.5`, `1000`, `1.5e3`, `2592000000`)
	case slices.Contains([]string{"token", "max_attempts", "slots", "limit"}, name):
		return pick(random, `1`, `2.0`, `256`)
	case slices.Contains([]string{"bind", "events", "all"}, name):
		return pick(random, `true`, `false`)
	case name == "sort":
		return pick(random, `"key"`, `"wait"`, `"hold"`)
	case name == "mode":
		return pick(random, `"shared"`, `"exclusive"`)
	default:
		return pick(random, `"a"`, `"orders/42"`, `"a b.*"`, `"e\u0301"`, `"<🔒>"`)
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
