package client

import (
	"context"

	"github.com/natslock/natslock/protocol"
)

// Unlock ends a grant, and cancels the waits of its lease. It returns [ErrNotHeld], but not where an earlier
// unlock is known to have worked. Without a lease it is not sent twice, since the owner may hold the key anew.
func (c *Client) Unlock(ctx context.Context, ref Ref) (Message, error) {
	answer, err := c.do(ctx, ref.request(protocol.OpUnlock))
	if answer.Reason == protocol.ReasonNotHeld && answer.Ended == protocol.EndedReleased {
		return answer.Message, nil
	}
	return answer.Message, err
}

// Force says which holders to remove from a key: the one with Token, or All.
type Force struct {
	Key   string
	Token uint64
	All   bool
	Note  string // why, for the sidecar's log
}

// ForceUnlock removes holders whatever their leases, and returns the reply that lists them as Holders.
// It returns [ErrNotHeld]. It is not sent twice: after [ErrUnavailable], look at the key again.
func (c *Client) ForceUnlock(ctx context.Context, f Force) (Message, error) {
	answer, err := c.do(ctx, protocol.Request{Op: protocol.OpForceUnlock, Key: f.Key, Token: f.Token, All: f.All, Note: f.Note})
	return answer.Message, err
}
