package protocol_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/natslock/natslock/protocol"
)

// Every pair of these features goes together, except for those in clashes.
func TestEachPairOfFeatures(t *testing.T) {
	features := map[string]string{
		"priority": `"priority":-5`, "supersede": `"supersede":true`, "pool": `"pool":["a"]`, "weight": `"weight":2,"slots":3`,
		"grace": `"grace_ms":5`, "ticket": `"ticket":true`, "shared": `"mode":"shared"`, "exclusive": `"mode":"exclusive"`,
		"bind": `"bind":true`, "min_hold": `"min_hold_ms":5`, "lease": `"lease":"l"`,
	}
	clashes := map[string]string{
		"pool weight": "pool", "exclusive pool": "pool", "exclusive weight": "slots", "exclusive shared": "mode",
		"bind ticket": "bind", "lease ticket": "lease",
	}
	for a, first := range features {
		for b, second := range features {
			line := `{` + aLock + `,"owner":"o","wait_ms":1,` + first + `,` + second + `}`
			if field := clashes[a+" "+b]; field != "" {
				mustRefuse(t, line, field)
			} else if a < b {
				mustParse(t, line)
			}
		}
	}
}

func TestAFeatureWithoutWhatItNeedsIsRefusedByName(t *testing.T) {
	for rest, field := range map[string]string{
		aLock + `,"priority":1`:                     "priority",
		aLock + `,"priority":1,"max_attempts":3`:    "priority",
		aLock + `,"priority":1.5,"wait_ms":1`:       "priority",
		aLock + `,"supersede":true`:                 "supersede",
		aLock + `,"weight":1`:                       "weight",
		aLock + `,"weight":3,"slots":2`:             "weight",
		`"op":"status","key":"k","wait_ms":1`:       "wait_ms",
		`"op":"status","key":"k","changed_from":""`: "changed_from",
	} {
		mustRefuse(t, "{"+rest+"}", field)
	}
	mustParse(t, `{`+aLock+`,"priority":0,"supersede":false,"grace_ms":0,"pool":null}`)
}

func TestPoolNames(t *testing.T) {
	line := func(pool string) string { return `{` + aLock + `,"pool":` + pool + `}` }
	names := func(count, bytes int) string {
		var list []string
		for i := range count {
			list = append(list, fmt.Sprintf(`"%0*d"`, bytes, i))
		}
		return "[" + strings.Join(list, ",") + "]"
	}
	for _, pool := range []string{`["a"]`, `["rig 1","Rig 1","é"]`, names(256, 16), names(64, 64)} {
		mustParse(t, line(pool))
	}
	for _, pool := range []string{
		`[]`, `"a,b"`, `[1]`, `[null]`, `[""]`, `["a,b"]`, `["a","a"]`, `["é","e\u0301"]`, `["a"," b"]`, `["\ufeffa"]`, `["a\nb"]`, `["\ud800"]`,
		names(257, 3), names(1, 65), names(65, 64),
	} {
		mustRefuse(t, line(pool), "pool")
	}
}

func TestAWaitersPoolIsAListInJSON(t *testing.T) {
	sent := protocol.Waiter{Pool: "a,b"}
	data, _ := json.Marshal(sent)
	var read protocol.Waiter
	if err := json.Unmarshal(data, &read); err != nil || read != sent || !strings.Contains(string(data), `"pool":["a","b"]`) {
		t.Errorf("%s was read as %+v (%v)", data, read, err)
	}
}
