package sidecar_test

import (
	"os"
	"testing"

	kit "github.com/natslock/natslock/internal/testkit"
	"github.com/natslock/natslock/sidecar"
)

// Every release must pass this with the directory as it is: see testdata/README.md.
func TestDataDirectoryOfFormatOneOpensWhole(t *testing.T) {
	t.Parallel()
	const (
		lastToken = 198688737747776
		// A bucket made anew would also give a higher token, but one that is higher by far.
		tokensNearby = 64 * 100
	)
	s := start(t, func(c *sidecar.Config) {
		if err := os.CopyFS(c.DataDir, os.DirFS("testdata/format-1")); err != nil {
			t.Fatal(err)
		}
	})
	c := kit.Dial(t, s.Socket)

	c.Ask(kit.Status("orders/42")).Is("success", `"owner":"wf-1"`, `"note":"ship it"`, `"token":198688737747648`)
	c.Ask(kit.Status("größe.*")).Is("success", `"owner":"reader-1"`, `"owner":"reader-2"`, `"mode":"shared"`)
	c.Ask(kit.Lock("orders/42", "rival")).Is("failure", `"reason":"held"`)
	c.Ask(kit.Unlock("orders/42", "stored-lease")).Is("success")

	next := c.Ask(kit.Lock("orders/42", "next")).Is("success", `"previous":{"owner":"wf-1","ended":"released"}`)
	if next.Token <= lastToken || next.Token > lastToken+tokensNearby {
		t.Errorf("the token after the stored %d is %d", uint64(lastToken), next.Token)
	}
}
