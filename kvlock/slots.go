package kvlock

import "container/list"

// maxInFlight bounds the reads and writes that are open at the store, so that a flood waits here and not there.
const maxInFlight = 128

// slots shares out the store. Sessions with keys that wait take turns, so that one's flood does not starve another.
type slots struct {
	inFlight int
	turns    list.List // of *line, none of them empty
}

// line is the keys of one session that wait for a slot.
type line struct {
	keys list.List // of waiting
	turn *list.Element
}

type waiting struct {
	key  *key
	line *line
}

func (s *slots) wanted() bool { return s.turns.Len() > 0 }

func (s *slots) setStarved(k *key, starved bool) {
	switch {
	case starved && k.starved == nil:
		in := &k.session.line
		k.starved = in.keys.PushBack(waiting{k, in})
		if in.turn == nil {
			in.turn = s.turns.PushBack(in)
		}
	case !starved && k.starved != nil:
		in := k.starved.Value.(waiting).line
		in.keys.Remove(k.starved)
		if k.starved = nil; in.keys.Len() == 0 {
			s.turns.Remove(in.turn)
			in.turn = nil
		}
	}
}

// next takes out the key whose turn it is.
func (s *slots) next() *key {
	in := s.turns.Front().Value.(*line)
	s.turns.MoveToBack(in.turn)
	k := in.keys.Front().Value.(waiting).key
	s.setStarved(k, false)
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
