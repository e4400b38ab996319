package kvlock

import (
	"container/list"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// maxInFlight bounds the reads and writes that are open at the store, so that a flood waits here and not there.
const maxInFlight = 128

// slots shares out the store. Lines of keys take turns, so that a flood starves nobody outside its own line.
type slots struct {
	inFlight   int
	lastAnswer clock.Instant
	turns      list.List // of *line, none of them empty
	upkeep     line      // for renewals and hand-overs, whoever used the key last
}

// line is keys that wait for a slot.
type line struct {
	keys list.List // of *key
	turn *list.Element
}

func (s *slots) wanted() bool { return s.turns.Len() > 0 }

// join puts a key in a line. It keeps its place if it stands there already.
func (s *slots) join(k *key, in *line) {
	if k.standsIn == in {
		return
	}
	s.leave(k)
	k.standsIn, k.place = in, in.keys.PushBack(k)
	if in.turn == nil {
		in.turn = s.turns.PushBack(in)
	}
}

func (s *slots) leave(k *key) {
	in := k.standsIn
	if in == nil {
		return
	}
	in.keys.Remove(k.place)
	if k.standsIn, k.place = nil, nil; in.keys.Len() == 0 {
		s.turns.Remove(in.turn)
		in.turn = nil
	}
}

// next takes out the key whose turn it is.
func (s *slots) next() *key {
	in := s.turns.Front().Value.(*line)
	s.turns.MoveToBack(in.turn)
	k := in.keys.Front().Value.(*key)
	s.leave(k)
	return k
}

func (l *Locker) hasSlot() bool {
	return l.slots.inFlight < maxInFlight && l.node.Clock.Known() && l.life.Err() == nil
}

func (l *Locker) serveStarved() {
	for l.slots.wanted() && l.hasSlot() {
		l.run(l.slots.next(), true)
	}
}
