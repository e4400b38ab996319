package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

// checkHistory only warns, since no lock depends on the history. A sidecar sends its own entries before it answers,
// so an answer shows that it can write the stream as well as read it.
func checkHistory(ctx context.Context, sidecar *client.Client) Finding {
	reply, err := sidecar.Call(ctx, protocol.Request{Op: protocol.OpHistory, Prefix: probePrefix, Limit: 1, Since: time.Now().Add(-time.Hour)}, nil)
	switch {
	case errors.Is(err, errors.ErrUnsupported) || reply.Error != nil && reply.Error.Field == "op":
		return History.Is(Warning, "the sidecar is too old to record one").So("Upgrade it.")
	case err != nil:
		return History.Is(Unchecked, "%v", err).So("Log in as a NATS user who may ask for the history.")
	case reply.Error != nil && strings.Contains(reply.Error.Message, "NATSLOCK_HISTORY is off"):
		return History.Is(OK, "it is turned off")
	case reply.Error != nil:
		return History.Is(Warning, "%s", reply.Error.Message).So("Locks work without it. Mend that cause, or set NATSLOCK_HISTORY=off.")
	default:
		return History.Is(OK, "the sidecar can write and read it")
	}
}
