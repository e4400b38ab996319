package driver

import (
	"container/heap"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// requests are the driver's unanswered requests. inbox and due may lag behind; nextOverdue brings them up to date.
type requests struct {
	open  byWake     // all of them
	inbox []*Request // those that have not started, in order of arrival
	due   []*Request // started ones whose next attempt, next look at a ticket, or end of wait has come

	inboxStale bool // some in the inbox have started
}

func (rs *requests) add(r *Request) {
	heap.Push(&rs.open, r)
	rs.inbox = append(rs.inbox, r)
	r.session.unstarted++
}

func (rs *requests) start(r *Request) {
	if !r.started {
		r.started, rs.inboxStale = true, true
		r.session.unstarted--
	}
}

func (rs *requests) remove(r *Request) {
	r.answered = true
	rs.start(r)
	heap.Remove(&rs.open, r.heapIndex)
}

func (rs *requests) wakeAt(r *Request, at clock.Instant) {
	r.wake = at
	heap.Fix(&rs.open, r.heapIndex)
}

func (rs *requests) anyStarted() bool { return len(rs.open) > len(rs.inbox) }

func (rs *requests) nextWake() clock.Instant {
	if len(rs.open) == 0 {
		return clock.Never
	}
	return rs.open[0].wake
}

func (rs *requests) inOrder() []*Request { return slices.SortedFunc(slices.Values(rs.open), bySerial) }

// nextOverdue returns a request that has passed its deadline, which the caller must answer. When none is left
// it returns nil, and inbox and due are up to date.
func (rs *requests) nextOverdue(now clock.Instant) *Request {
	// One that has been given a new time leaves first, as that time may have come already.
	rs.due = slices.DeleteFunc(rs.due, func(r *Request) bool { return r.answered || r.wake != r.deadline })
	for rs.nextWake() <= now {
		r := rs.open[0]
		if r.deadline <= now {
			return r
		}
		rs.due = append(rs.due, r)
		rs.wakeAt(r, r.deadline)
	}
	if rs.inboxStale {
		rs.inbox, rs.inboxStale = slices.DeleteFunc(rs.inbox, func(r *Request) bool { return r.started }), false
	}
	return nil
}

// byWake is a heap of requests, by when each next needs looking at.
type byWake []*Request

func (h byWake) Len() int { return len(h) }

func (h byWake) Less(i, j int) bool {
	return h[i].wake < h[j].wake || h[i].wake == h[j].wake && h[i].serial < h[j].serial
}

func (h byWake) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *byWake) Push(x any) {
	r := x.(*Request)
	r.heapIndex = len(*h)
	*h = append(*h, r)
}

func (h *byWake) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return r
}
