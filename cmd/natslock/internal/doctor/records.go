package doctor

import (
	"cmp"
	"context"
	"time"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

const (
	listPageSize = 1000
	listWithin   = 30 * time.Second
)

// checkRecords lists the whole bucket, for the keys that the sidecar cannot read.
func checkRecords(ctx context.Context, sidecar *client.Client) Finding {
	ctx, cancel := context.WithTimeout(ctx, listWithin)
	defer cancel()
	var unreadable []string
	var err error
	request := protocol.Request{Op: protocol.OpList, Limit: listPageSize}
	for more := true; more; {
		var page client.Message
		page, err = sidecar.Call(ctx, request, nil)
		err = cmp.Or(err, page.Err())
		for _, key := range page.Unreadable {
			unreadable = append(unreadable, display.Word(key))
		}
		request.After, more = page.Next, err == nil && page.Next != ""
	}
	switch {
	case len(unreadable) > 0:
		return Records.Is(Failed, "%s cannot be read: %s", display.Count(len(unreadable), "key"), firstFew(unreadable)).
			So("They cannot be locked or unlocked. `natslock status KEY` says whether to upgrade the sidecar or to delete the record.")
	case err != nil:
		return Records.Is(Unchecked, "could not list the locks: %v", err).So("See that `natslock list` works for this user.")
	default:
		return Records.Is(OK, "the sidecar reports no key that it cannot read")
	}
}
