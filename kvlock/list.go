package kvlock

import (
	"cmp"
	"context"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

// maxPageBytes ends a page, however short, so that it fits in a NATS message.
const maxPageBytes = 512 << 10

func (l *Locker) list(ctx context.Context, request protocol.Request) (page protocol.Reply, err error) {
	page.Locks = []protocol.Status{}
	bytes, at := 0, l.serverTime()
	page.Next, err = l.readPage(ctx, request, func(e entry) (more bool) {
		status := e.record.At(at).Status(e.key)
		if isListed(status, request.Owner) {
			page.Locks, bytes = append(page.Locks, status), bytes+e.bytes
		}
		return len(page.Locks) < cmp.Or(request.Limit, protocol.DefaultListLimit) && bytes < maxPageBytes
	})
	return page, err
}

func isListed(status protocol.Status, owner string) bool {
	if owner != "" {
		return slices.ContainsFunc(status.Holders, func(h protocol.Holder) bool { return h.Owner == owner })
	}
	return len(status.Holders) > 0 || status.WaiterCount > 0
}

func (l *Locker) serverTime() clock.Interval {
	l.mu.Lock()
	defer l.release()
	return l.node.Clock.At(now())
}
