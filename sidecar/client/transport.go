package client

import (
	"context"

	"github.com/natslock/natslock/protocol"
)

// transport sends requests to a sidecar, and puts each answer in the mailbox of its transmission.
type transport interface {
	send(ctx context.Context, tx *transmission) error
	close()
}

// transmission is one sending of a request.
type transmission struct {
	req        protocol.Request
	sentAt     instant
	mailbox    *mailbox
	unregister func() // set by the transport; stops further deliveries
}

// delivery is a message for a transmission, or the error that says why none will come.
type delivery struct {
	Message
	err          error
	transmission *transmission
}

// validUntil returns the end of the lease that d reports. It counts from when the request was sent, because the reply
// may have been delayed. The start is never put later than now, in case the sidecar's clock ran fast during a long wait.
func (d delivery) validUntil() instant {
	return min(d.transmission.sentAt.add(d.Waited.Duration()), now()).add(d.Remaining.Duration())
}
