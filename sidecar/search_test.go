package sidecar_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/natslock/natslock/test/natstest"
	kit "github.com/natslock/natslock/test/testkit"
)

// awaitKeys returns once a list has these keys, in this order. A search may lag on a busy machine.
func awaitKeys(t *testing.T, c *kit.Conn, fields, want string) (page kit.Reply) {
	t.Helper()
	natstest.WaitFor(t, "the keys "+want+" for "+fields, func() bool {
		var keys []string
		page = c.Ask(`{"op":"list",` + fields + `}`).Is("success")
		for _, lock := range page.Locks {
			keys = append(keys, lock.Key)
		}
		return strings.Join(keys, " ") == want && page.Summary.Matched >= len(keys)
	})
	return page
}

func TestSearchFollowsTheBucket(t *testing.T) {
	t.Parallel()
	const apart = 50 // ms; closer times can change places, as a new sidecar corrects its estimate of the server's time
	s := start(t)
	c := kit.Dial(t, s.Socket)
	awaitKeys(t, c, `"sort":"key"`, "").Is("success", `"keys":0`)
	for _, key := range []string{"d", "c", "b", "a"} {
		c.Ask(fmt.Sprintf(`{"op":"lock","key":%q,"owner":"Élan-%[1]s","lease":"l","ttl_ms":600000}`, key)).Is("success")
		natstest.WaitFor(t, "the grant to age", func() bool { return c.Ask(kit.Status(key)).Holders[0].Held > apart })
	}
	kit.Dial(t, s.Socket).Queue("b")
	natstest.WaitFor(t, "the waiter to age", func() bool { return c.Ask(kit.Status("b")).Waiters[0].Waited > apart })
	c.Ask(kit.Ticket("c", "sleeper")).Is("pending")
	awaitKeys(t, c, `"sort":"wait"`, "b c d a").Is("success", `"keys":4,"holders":4,"waiters":2,"matched":4`)
	awaitKeys(t, c, `"sort":"hold","limit":2`, "d c").Is("success", `"matched":4`)
	awaitKeys(t, c, `"sort":"key","limit":2`, "a b").Is("success", `"next":"b"`)
	kit.Lacks(t, awaitKeys(t, c, `"sort":"key","limit":2,"after":"b"`, "c d").Raw, `"next"`)
	awaitKeys(t, c, `"search":" e\u0301LAN-d "`, "d")
	awaitKeys(t, c, `"search":"sleep"`, "c")

	c.Ask(kit.Unlock("a", "l")).Is("success")
	c.Ask(`{"op":"lock","key":"brief","ttl_ms":500}`).Is("success")
	natstest.WaitFor(t, "the summary to lose an unlocked and an expired key", func() bool { return awaitKeys(t, c, `"sort":"key"`, "b c d").Summary.Keys == 3 })

	kit.Must(natstest.Connect(t, s.URL).Request("$KV.locks.garbled", []byte("not a record"), kit.Patience))
	natstest.WaitFor(t, "the unreadable key", func() bool { return len(awaitKeys(t, c, `"search":"garb"`, "").Unreadable) == 1 })
}
