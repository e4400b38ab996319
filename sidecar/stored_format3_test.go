package sidecar_test

// Every release must pass these with the files as they are: see testdata/README.md.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/sidecar"
	"github.com/natslock/natslock/test/natstest"
	"github.com/natslock/natslock/test/sidecartest"
	kit "github.com/natslock/natslock/test/testkit"
)

const lastRevisionOfFormatThree = 3169374151031

func TestDataDirectoryOfFormatThreeOpensWhole(t *testing.T) {
	t.Parallel()
	c := kit.Dial(t, start(t, func(c *sidecar.Config) { kit.Check(os.CopyFS(c.DataDir, os.DirFS("testdata/format-3"))) }).Socket)
	checkStoreOfFormatThree(t, c)
}

func TestBucketOfFormatThreeOpensWholeOnAnExternalServer(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t)
	server.Stop()
	kit.Check(os.RemoveAll(server.StoreDir()))
	kit.Check(os.CopyFS(server.StoreDir(), os.DirFS("testdata/format-3")))
	server.Restart()
	checkStoreOfFormatThree(t, kit.Dial(t, start(t, sidecartest.OnURL(server.URL())).Socket))
}

func TestExportOfFormatThreeIsImportedWhole(t *testing.T) {
	t.Parallel()
	file := bytes.NewReader(kit.Must(os.ReadFile("testdata/format-3.export")))
	var moved kvlock.Moved
	c := kit.Dial(t, start(t, func(c *sidecar.Config) { moved = kit.Must(sidecar.Import(t.Context(), *c, file)) }).Socket)
	if moved.Held != 11 || moved.Tickets != 137 {
		t.Errorf("it moved %+v", moved)
	}
	if next := checkLocksOfFormatThree(t, c) / 64; next <= lastRevisionOfFormatThree {
		t.Errorf("the export ended at revision %d, and a new grant has %d", uint64(lastRevisionOfFormatThree), next)
	}
}

func checkStoreOfFormatThree(t *testing.T, c *kit.Conn) {
	var shown []byte
	for _, entry := range c.Ask(`{"op":"history"}`).Is("success").Entries {
		shown = append(append(shown, kit.Must(json.Marshal(entry))...), '\n')
	}
	if want := kit.Must(os.ReadFile("testdata/format-3.history")); !bytes.Equal(shown, want) {
		t.Errorf("the history is\n%swant\n%s", shown, want)
	}
	c.Ask(`{"op":"history","key":"freed","at":"2027-01-02T19:49:29.8Z"}`).Is("success", `"owner":"gone"`)
	c.Ask(kit.Status("accounts/9")).Is("success", `"owner":"set-waiter"`, `"with":["accounts/5"]`)

	const revisionsNearby = 1000 // a bucket made anew would be further off
	if next := checkLocksOfFormatThree(t, c) / 64; next <= lastRevisionOfFormatThree || next > lastRevisionOfFormatThree+revisionsNearby {
		t.Errorf("the stored bucket ended at revision %d, and a new grant has %d", uint64(lastRevisionOfFormatThree), next)
	}
}

// checkLocksOfFormatThree uses every stored grant and ticket, and returns the token of a new grant.
func checkLocksOfFormatThree(t *testing.T, c *kit.Conn) uint64 {
	c.Ask(kit.Status("orders/42")).Is("success", `"owner":"wf-1"`, `"note":"ship it"`, `"hard_end":"2`)
	c.Ask(kit.Renew("orders/42", "stored-lease")).Is("success", `"token":202839945652224`)
	c.Ask(kit.Lock("nightly", "rival")).Is("failure", `"reason":"min_hold"`, `"owner":"cron"`, `"failed":"exit 3"`)
	c.Ask(kit.Status("größe.*")).Is("success", `"token":202839945653248`, `"slots":3`, `"weight":2`)
	c.Ask(kit.Status("rigs")).Is("success", `"member":"rig-a"`, `"grace_ms":60000`)
	next := c.Ask(`{"op":"lock","key":"rigs","pool":["rig-a","rig-b"]}`).Is("success", `"member":"rig-b"`)

	// The files also have older revisions of these records, each with a holder.
	c.Ask(kit.Renew("renewed", "renewed-lease")).Is("success", `"token":202839945653312`)
	c.Ask(kit.Lock("freed", "next")).Is("success")
	c.Ask(kit.Lock("cleared", "next")).Is("success")

	c.Ask(kit.Status("deploy")).Is("success", `"owner":"old-deploy"`, `"preempted_by":"new-deploy"`)
	if invoices := c.Ask(kit.Status("invoices")).Is("success"); invoices.Holders[0].Caller != "billing" || invoices.Waiters[0].Caller != "billing" {
		t.Errorf("the caller's name is gone: %s", invoices.Raw)
	}
	checkSetsOfFormatThree(c)
	checkTicketsOfFormatThree(t, c)
	return next.Token
}

func checkSetsOfFormatThree(c *kit.Conn) {
	const (
		held   = `"keys":["accounts/3","accounts/9","tenants/7"],"lease":"set-lease"}`
		ticket = `"keys":["accounts/1","accounts/3"],"owner":"set-ticket"`
	)
	c.Ask(kit.Status("tenants/7")).Is("success", `"mode":"shared"`, `"with":["accounts/3","accounts/9"]`)
	c.Ask(`{"op":"renew",`+held).Is("success", `"token":202839945654208`)
	c.Ask(`{"op":"await",` + ticket + `}`).Is("pending")
	c.Ask(`{"op":"unlock",` + held).Is("success")
	c.Ask(`{"op":"await",`+ticket+`,"wait_ms":60000}`).Is("success", `"previous":{"owner":"transfer","ended":"released"}`)
}

func checkTicketsOfFormatThree(t *testing.T, c *kit.Conn) {
	c.Ask(kit.Await("import", "older", 0)).Is("failure", `"reason":"superseded"`)
	c.Ask(kit.Await("import", "withdrawn", 0)).Is("failure", `"state":"cancelled"`)
	c.Ask(kit.Await("import", "late", 0)).Is("failure", `"state":"timeout"`)
	c.Ask(kit.Await("import", "collected", 0)).Is("success", `"repeated":true`, `"token":202839945655168`)
	c.Ask(kit.Await("import", "t130", 0)).Is("pending") // it is in a page
	inOrder := []string{"collected", "urgent", "newer", "hooked"}
	for i := range 130 {
		inOrder = append(inOrder, fmt.Sprint("t", i+1))
	}
	for _, owner := range inOrder {
		c.Ask(kit.Await("import", owner, time.Minute)).Is("success")
		c.Ask(fmt.Sprintf(`{"op":"unlock","key":"import","owner":%q}`, owner)).Is("success")
	}
	if left := c.Ask(kit.Status("import")).Is("success"); left.WaiterCount != 0 {
		t.Errorf("%d tickets are left", left.WaiterCount)
	}
}
