package kvlock

import (
	"context"
	"time"

	"github.com/natslock/natslock/kvlock/internal/loop"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/protocol"
)

const (
	// listWaitersWithin is how long a status with a limit looks for the waiters that the record does not list.
	listWaitersWithin = 2 * time.Second
	// lookWithin cuts that short where the store was slow, so that the answer is still in time.
	lookWithin = protocol.AnswerWithin - 250*time.Millisecond
)

// finishLooks answers the status requests with a limit that saw one view of a key. Those that need more waiters than
// the record lists share one search, so a thousand observers cost no more reads than one. It runs on l.replies.
func (l *Locker) finishLooks(view *rules.Draft, looks []*loop.Look) {
	var short []*loop.Look
	limit, within := 0, listWaitersWithin
	for _, look := range looks {
		reply, request := look.Reply, &look.Request
		if reply.Error == nil && len(reply.Waiters) < reply.WaiterCount {
			short, limit = append(short, look), max(limit, request.Limit)
			within = min(within, look.Arrived.Add(request.Patience()+lookWithin).Sub(loop.Now()))
			continue
		}
		reply.Waiters = reply.Waiters[:min(len(reply.Waiters), request.Limit)]
		look.Send(reply)
	}
	if len(short) == 0 {
		return
	}
	if fault := l.beginScan(l.scans); fault != nil {
		for _, look := range short {
			look.Send(look.Request.ErrorReply(fault))
		}
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(l.life, within)
		defer cancel()
		list := l.waitlist.List(ctx, short[0].Request.Key, view, limit)
		for _, look := range short {
			reply := list.AddTo(look.Reply, look.Request.Limit)
			l.replies.Add(func() { look.Send(reply) })
		}
		<-l.scans
		l.replies.Flush()
	}()
}
