package loop

import (
	"container/list"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// maxInFlight bounds the reads and writes that are open at the store, so that a flood waits here and not there.
const maxInFlight = 128

// scheduler decides which key may use the store next. Keys wait in lanes, two for each session, and the lanes
// are served in rotation. So a client that floods the sidecar delays only its own requests.
type scheduler struct {
	inFlight   int
	lastAnswer clock.Instant
	rotation   list.List // of *lane, none of them empty
	urgent     lane      // for renewals and hand-overs, whichever session used the key last
}

// lane is keys that wait to use the store, in order.
type lane struct {
	keys    list.List     // of *key
	element *list.Element // in the rotation; nil while the lane is empty
}

type laneEntry struct {
	usual   *lane // where the key waits, unless its I/O is urgent
	in      *lane // where it is waiting now, or nil
	element *list.Element
}

func (s *scheduler) anyWaiting() bool { return s.rotation.Len() > 0 }

// add puts a key at the back of a lane, unless it is in that lane already.
func (s *scheduler) add(k *key, to *lane) {
	if k.scheduled.in == to {
		return
	}
	s.remove(k)
	k.scheduled.in, k.scheduled.element = to, to.keys.PushBack(k)
	if to.element == nil {
		to.element = s.rotation.PushBack(to)
	}
}

func (s *scheduler) remove(k *key) {
	from := k.scheduled.in
	if from == nil {
		return
	}
	from.keys.Remove(k.scheduled.element)
	if k.scheduled.in, k.scheduled.element = nil, nil; from.keys.Len() == 0 {
		s.rotation.Remove(from.element)
		from.element = nil
	}
}

// next takes the first key out of the next lane.
func (s *scheduler) next() *key {
	from := s.rotation.Front().Value.(*lane)
	s.rotation.MoveToBack(from.element)
	k := from.keys.Front().Value.(*key)
	s.remove(k)
	return k
}
