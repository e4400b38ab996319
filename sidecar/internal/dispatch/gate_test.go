package dispatch

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/natslock/natslock/protocol"
)

func TestGateKeepsOrderAndBoundsItsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gate
		deliveries := make(chan string, 8) // the gate's timer delivers on a goroutine of its own
		send := func(name string, reply protocol.Reply) {
			g.delay(reply, func(refusal error) { deliveries <- fmt.Sprint(name, " refused=", refusal != nil) })
		}
		want := func(replies ...string) {
			t.Helper()
			synctest.Wait()
			var delivered []string
			for len(deliveries) > 0 {
				delivered = append(delivered, <-deliveries)
			}
			if !slices.Equal(delivered, replies) {
				t.Fatalf("delivered %q, want %q", delivered, replies)
			}
		}
		grant, outage := protocol.Reply{Result: protocol.ResultSuccess}, protocol.Reply{Error: new(protocol.Error)}

		send("outage", outage)
		want("outage refused=false")
		send("grant", grant)
		send("outage", outage)
		want()
		time.Sleep(maxReplyDelay)
		want("grant refused=true", "outage refused=true")

		send("first", grant)
		want()
		g.openForGood()
		send("second", grant)
		want("first refused=false", "second refused=false")
	})
}
