package kvlock_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/natstest"
	"github.com/natslock/natslock/protocol"
)

// Without a bound, these holders make a record that fits in a write, but not in the base64 of a read's reply.
func TestTheBusiestRecordIsReadAcrossALeafLink(t *testing.T) {
	for _, c := range []struct {
		maxPayload int32
		character  string // that JSON writes as six bytes
	}{{1 << 20, "\x01"}, {256 << 10, "\x01"}, {256 << 10, "\u2028"}} {
		t.Run(fmt.Sprintf("%d %+q", c.maxPayload, c.character), func(t *testing.T) {
			t.Parallel()
			limit := func(o *server.Options) { o.MaxPayload = c.maxPayload }
			hub := natstest.StartHub(t, natstest.Domain("hub"), limit)
			leaf, _ := natstest.StartLeaf(t, hub, limit)
			atHub, remote := open(t, hub.Connect(), kvlock.Options{}), open(t, leaf.Connect(), kvlock.Options{Domain: "hub"})
			linkID := func() uint64 { return must(hub.NATS().Leafz(nil)).Leafs[0].ID }
			firstLink := linkID()

			fill := func(bytes int) string { return strings.Repeat(c.character, bytes/len(c.character)) }
			request := queue("k", fill(protocol.MaxOwnerBytes))
			request.Note = fill(protocol.MaxNoteBytes)
			atHub.must(request) // each later holder records this one as its previous
			request.Mode = protocol.ModeShared
			const requests = protocol.MaxHolders + 8
			var waits []messages
			for range requests {
				waits = append(waits, atHub.connect().send(request))
			}
			atHub.awaitWaiters("k", requests)
			atHub.must(unlock("k", request.Owner))
			first := succeeded(t, waits[0].next())
			for range protocol.MaxHolders / record.MaxGrantsPerWrite { // each write also grants to the next waiters
				atHub.must(protocol.Request{Op: protocol.OpRenew, Key: "k", Lease: first.Lease})
			}

			status := remote.status("k")
			equal(t, "holders and waiters", len(status.Holders)+status.WaiterCount, requests)
			remote.must(protocol.Request{Op: protocol.OpUnlock, Key: "k", Lease: first.Lease})
			succeeded(t, waits[len(status.Holders)].next())
			equal(t, "the leaf link", linkID(), firstLink)
		})
	}
}
