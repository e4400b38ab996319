package doctor

import (
	"context"
	"errors"
	"fmt"

	"github.com/natslock/natslock/sidecar/client"
)

// DescribeSidecar says which version the sidecar runs, or returns "" if it did not answer.
func DescribeSidecar(ctx context.Context, c *client.Client) string {
	switch reply, err := c.Health(ctx); {
	case reply.Sidecar != nil:
		return fmt.Sprintf("the sidecar %s runs %s", reply.Sidecar.Name, reply.Sidecar.Version)
	case errors.Is(err, errors.ErrUnsupported):
		return "the sidecar runs the first release, which does not tell its version"
	}
	return ""
}

func (t Target) checkSidecar(ctx context.Context) Finding {
	if t.Sidecar == nil {
		return Sidecar.Is(Unchecked, "it needs a sidecar")
	}
	if running := DescribeSidecar(ctx, t.Sidecar); running != "" {
		return Sidecar.Is(OK, "%s; this command is %s", running, t.OwnVersion)
	}
	return Sidecar.Is(Unchecked, "it did not tell its version").So("Over NATS, this user must be allowed to ask for health.")
}
