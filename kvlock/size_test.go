package kvlock_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
	"github.com/natslock/natslock/test/testkit"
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

// Every waiter and ticket carries a whole pool, and the record also keeps each member's last ending.
func TestTheLargestPoolIsReadAcrossALeafLink(t *testing.T) {
	if testkit.BuiltWithRace() {
		t.Skip("it is about sizes, and the race detector slows such large answers past their time limits")
	}
	for name, c := range map[string]struct {
		filler     string
		allAreHeld bool // else the record has no room for so many holders
	}{"plain": {"x", true}, "escaped": {`"`, true}, "escaped to six bytes": {"\x01", false}} {
		t.Run(name, func(t *testing.T) {
			hub := natstest.StartHub(t, natstest.Domain("hub"))
			leaf, _ := natstest.StartLeaf(t, hub)
			atHub, remote := open(t, hub.Connect(), kvlock.Options{}), open(t, leaf.Connect(), kvlock.Options{Domain: "hub"})
			linkID := func() uint64 { return must(hub.NATS().Leafz(nil)).Leafs[0].ID }
			firstLink := linkID()

			texts := func(kind string, count, bytes int) (all []string) {
				filler := c.filler
				if kind == "m" && filler < " " { // a member has no control character
					filler = "\u2028"
				}
				for n := range count {
					end := fmt.Sprintf("%03d", n)
					all = append(all, kind+strings.Repeat(filler, (bytes-len(kind+end))/len(filler))+end)
				}
				return all
			}
			terms := protocol.Request{
				Pool: texts("m", protocol.MaxHolders, protocol.MaxPoolBytes/protocol.MaxHolders), Note: texts("n", 1, protocol.MaxNoteBytes)[0],
				TTL: long, Grace: long, Priority: -protocol.MaxPriority,
			}
			atHub.enqueue(terms, texts("f", protocol.MaxHolders, protocol.MaxOwnerBytes)...)
			atHub.must(protocol.Request{Op: protocol.OpCancel, Key: "k", All: true})
			atHub.must(protocol.Request{Op: protocol.OpForceUnlock, Key: "k", All: true}) // each member now has an ending
			line := atHub.enqueue(terms, texts("a", protocol.MaxHolders+200, protocol.MaxOwnerBytes)...)
			line = append(line, remote.enqueue(terms, texts("b", 20, protocol.MaxOwnerBytes)...)...)
			terms.Ticket = true
			line = append(line, remote.enqueue(terms, texts("t", 100, protocol.MaxOwnerBytes)...)...)

			status := remote.must(look(protocol.MaxStatusLimit))
			held := len(status.Holders)
			equal(t, "every member is held", held == protocol.MaxHolders, c.allAreHeld)
			equal(t, "holders and waiters", held+status.WaiterCount, len(line))
			wantListed(t, status, true, line[held:held+len(status.Waiters)])
			remote.must(unlock("k", line[0]))
			natstest.WaitFor(t, "the next holder", func() bool {
				return slices.ContainsFunc(remote.status("k").Holders, func(h protocol.Holder) bool { return h.Owner == line[held] })
			})
			equal(t, "the leaf link", linkID(), firstLink)
		})
	}
}
