package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/natslock/natslock/protocol"
)

// story builds a history in which the workflows a, b and c queue behind the gate. Its times are in seconds.
type story struct{ history }

func second(n int) time.Time { return time.Unix(1_000_000+int64(n), 0) }

func newStory() *story {
	s := &story{history{Queue: []string{"a", "b", "c"}, Terminated: map[string]time.Time{}}}
	s.hold(gateOwner, 1, 0, 10)
	for _, id := range s.Queue {
		s.pending(id, 1)
	}
	return s
}

func (s *story) add(at int, op protocol.Op, owner string, reply protocol.Reply) {
	s.Exchanges = append(s.Exchanges, exchange{protocol.Request{Op: op, Owner: owner}, reply, second(at), second(at).Add(time.Millisecond)})
}

func (s *story) pending(owner string, at int) *story {
	s.add(at, protocol.OpAwait, owner, protocol.Reply{Result: protocol.ResultPending})
	return s
}

func (s *story) unanswered(owner string, at int) *story {
	s.add(at, protocol.OpAwait, owner, protocol.Reply{})
	return s
}

func (s *story) hold(owner string, token uint64, from, to int) *story {
	s.add(from, protocol.OpAwait, owner, protocol.Reply{Result: protocol.ResultSuccess, Token: token, Remaining: protocol.MillisOf(time.Hour)})
	s.add(to, protocol.OpUnlock, owner, protocol.Reply{Result: protocol.ResultSuccess})
	return s.works(owner, token)
}

func (s *story) works(owner string, token uint64) *story {
	s.Work = append(s.Work, workLine{Owner: owner, Token: token})
	return s
}

func (s *story) shownAsHolder(owner string, token uint64, at int) *story {
	s.add(at, protocol.OpStatus, "", protocol.Reply{Result: protocol.ResultSuccess, Holders: []protocol.Holder{{Owner: owner, Token: token}}})
	return s
}

// shows adds a status for each second, in which the waiter is the only one.
func (s *story) shows(waiter protocol.Waiter, from, to int) *story {
	for at := from; at <= to; at++ {
		s.add(at, protocol.OpStatus, "", protocol.Reply{Result: protocol.ResultSuccess, Waiters: []protocol.Waiter{waiter}})
	}
	return s
}

func (s *story) terminate(id string, at int) *story {
	s.Terminated[id] = second(at)
	return s
}

func TestTheChecksFindEachViolation(t *testing.T) {
	afterB := func() *story { return newStory().hold("a", 2, 10, 11).hold("b", 3, 11, 30) }
	aWaits, aHasTurn := protocol.Waiter{Owner: "a"}, protocol.Waiter{Owner: "a", Turn: true}
	bBeforeA := func(s *story) *story { return s.hold("b", 2, 13, 20).hold("a", 3, 20, 21).hold("c", 4, 21, 22) }
	aMissed := func() *story { return newStory().shows(aWaits, 1, 9).shows(aHasTurn, 10, 12).hold("b", 2, 13, 20) }
	for name, test := range map[string]struct {
		story *story
		want  string // how the violations begin
	}{
		"in order":                        {afterB().hold("c", 4, 30, 31), ""},
		"two holders":                     {afterB().hold("c", 4, 29, 31), "overlap"},
		"a falling token":                 {newStory().hold("a", 2, 10, 11).hold("b", 4, 11, 12).hold("c", 3, 12, 13), "order overlap work"},
		"one token for two":               {afterB().hold("c", 3, 30, 31), "token work"},
		"work after the next has started": {afterB().hold("c", 4, 30, 31).works("b", 3), "work"},
		"a workflow that never works":     {afterB(), "starved"},
		"a ticket granted twice":          {afterB().hold("c", 4, 30, 31).hold("c", 5, 31, 32), "twice"},

		"terminated and passed over":      {newStory().terminate("a", 5).hold("b", 2, 10, 11).hold("c", 3, 11, 12), ""},
		"terminated with a request open":  {afterB().unanswered("c", 29).terminate("c", 29).shownAsHolder("c", 4, 30), ""},
		"terminated and granted":          {afterB().terminate("c", 29).shownAsHolder("c", 4, 30), "unasked"},
		"terminated, with an old request": {afterB().unanswered("c", 2).terminate("c", 29).shownAsHolder("c", 4, 30), "unasked"},
		"terminated, and asks later":      {afterB().terminate("c", 5).hold("c", 4, 30, 31), "unasked"},

		"a missed turn":                {aMissed().hold("c", 3, 20, 21).hold("a", 4, 21, 22), ""},
		"a turn that an outage hid":    {bBeforeA(newStory().shows(aWaits, 1, 9).unanswered("a", 13).shows(aWaits, 14, 15)), ""},
		"an outage, but no turn":       {bBeforeA(newStory().shows(aWaits, 1, 9).shows(aWaits, 14, 15)), "order"},
		"a free key, but no turn":      {bBeforeA(newStory().shows(aWaits, 1, 19)), "order"},
		"a turn cut short":             {newStory().shows(aHasTurn, 10, 11).hold("b", 2, 12, 20).hold("a", 3, 20, 21).hold("c", 4, 21, 22), "order"},
		"one claim time for two":       {newStory().shows(aHasTurn, 10, 11).hold("c", 2, 14, 20).hold("a", 3, 20, 21).hold("b", 4, 21, 22), "order"},
		"passed over after its return": {aMissed().pending("a", 15).hold("c", 3, 20, 21).hold("a", 4, 21, 22), "order"},
	} {
		violations := test.story.check().violations
		var kinds []string
		for _, violation := range violations {
			kind, _, _ := strings.Cut(violation, ":")
			kinds = append(kinds, kind)
		}
		if slices.Sort(kinds); strings.Join(slices.Compact(kinds), " ") != test.want {
			t.Errorf("%s: want %q, got %q", name, test.want, violations)
		}
	}
}
