package driver

// The drivers stay one for each key, and a set borrows those of its keys for one fold and one write.
//
// A set that has something to decide is due. Each driver keeps its due sets in order, and holds back its own writes
// while it has any, but for the one that has made a set due, and one after a joint write has failed.
// When all the drivers of the first set have nothing in flight, they fold together, and take along
// the later sets that can go too. Whatever else is open on those keys shares that write.

import (
	"cmp"
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/plan"
	"github.com/natslock/natslock/protocol"
)

const (
	// maxJointSets is how many sets one fold serves. It leaves half of a write's tokens to the other requests.
	maxJointSets = 32
	// maxJointMessages is below the 1,000 that a server takes in one batch by default.
	maxJointMessages = 900
)

// makeDue has a set folded, unless nothing has happened since it last was.
func (n *Node) makeDue(s *set) (added bool) {
	if s.dueAs != 0 || s.answered || s.foldedAt == n.progress {
		return false
	}
	s.dueAs = n.nextSerial()
	for _, d := range s.drivers {
		d.dueSets = append(d.dueSets, s)
		n.touch(d)
	}
	return true
}

func (n *Node) dropDue(s *set) {
	if s.dueAs == 0 {
		return
	}
	s.dueAs = 0
	for _, d := range s.drivers {
		d.dueSets = slices.DeleteFunc(d.dueSets, func(other *set) bool { return other == s })
	}
}

// wantSets makes the sets of some requests due, and reports whether any was not.
func (d *Driver) wantSets(requests []*plan.Request) (added bool) {
	for _, r := range d.clients.requests.among(requests) {
		added = d.node.makeDue(r.set) || added
	}
	return added
}

// group is the drivers that fold together, and the sets that they serve.
type group struct {
	drivers []*Driver
	sets    []*set
}

// gather returns the due sets around a driver that can be folded now, and their drivers.
func (d *Driver) gather() (g group) {
	near, seen := []*Driver{d}, map[*Driver]int{d: 0} // how many of each driver's sets are in the group
	isBusy := func(other *Driver) bool { return !other.canFold(d.timer.Now) }
	var sets []*set
	for i := 0; i < len(near); i++ {
		for _, s := range near[i].dueSets[:min(len(near[i].dueSets), maxJointSets)] {
			// A set of 256 keys comes here with each of its reads, so it is passed over before its drivers are noted.
			if len(sets) == 2*maxJointSets || slices.Contains(sets, s) || slices.ContainsFunc(s.drivers, isBusy) {
				continue
			}
			sets = append(sets, s)
			for _, other := range s.drivers {
				if _, known := seen[other]; !known {
					near, seen[other] = append(near, other), 0
				}
			}
		}
	}
	slices.SortFunc(sets, func(a, b *set) int { return cmp.Compare(a.dueAs, b.dueAs) })
	for _, s := range sets {
		hasEarlier := func(other *Driver) bool { return other.dueSets[seen[other]] != s }
		full := len(g.sets) == maxJointSets || len(g.sets) > 0 && len(g.drivers)+len(s.drivers) > protocol.MaxSetKeys
		if full || slices.ContainsFunc(s.drivers, hasEarlier) {
			continue
		}
		g.sets = append(g.sets, s)
		for _, other := range s.drivers {
			if seen[other] == 0 {
				g.drivers = append(g.drivers, other)
			}
			seen[other]++
		}
	}
	return g
}

// workOnSets is work for a driver that has due sets. With own, it has a plan to carry out even if they must wait.
func (d *Driver) workOnSets(own bool) {
	for again := true; again; {
		g := d.gather()
		if own && !slices.Contains(g.drivers, d) {
			g.drivers = append(g.drivers, d)
		}
		own = slices.Contains(g.drivers, d)
		again = len(g.drivers) > 0 && g.fold(d)
	}
}

// fold folds the group and carries out its plans. It reports whether it has dropped them, for there is more to fold.
func (g group) fold(by *Driver) (again bool) {
	node, now := by.node, by.timer.Now
	ins, needsRead := make([]plan.Input, len(g.drivers)), make([]bool, len(g.drivers))
	picked := make([]plan.Requests, len(g.drivers))
	for i, d := range g.drivers {
		node.borrow(d)
		d.begin(now)
		d.answerOverdue()
		if !d.canFold(now) { // a hint has shown that it cannot
			g.release()
			return false
		}
		open := len(d.clients.requests.open)
		picked[i], needsRead[i] = d.clients.admit()
		if picked[i].Backlog && len(d.clients.requests.open) < open { // those that were held back behind them can now go on
			node.touch(d)
		}
	}
	var sets, unread []*plan.Set
	for _, s := range g.sets {
		stale := s.staleKeys(now)
		for _, d := range stale {
			needsRead[slices.Index(g.drivers, d)] = true
		}
		if len(stale) > 0 {
			unread = append(unread, s.Set)
		} else if !s.answered {
			sets = append(sets, s.Set)
		}
	}
	for i, d := range g.drivers {
		d.clients.dropAnswered(&picked[i])
		d.wantSets(picked[i].OfSets)
		ins[i] = d.input(picked[i])
		if limit := max(maxJointMessages/len(g.drivers)-3, 1); len(sets) > 0 { // the last step adds up to two parts, beside the record
			ins[i].PartsLimit = min(cmp.Or(ins[i].PartsLimit, limit), limit)
		}
	}
	joint := plan.FoldSets(ins, sets)
	joint.Unfinished = append(joint.Unfinished, unread...)
	for _, move := range joint.Moves {
		s := g.setOf(move.Set)
		move.Make(now)
		s.moved(now)
		node.dropDue(s)
		node.progress++
		again = true
	}
	for i, p := range joint.Plans {
		again = g.drivers[i].wantSets(p.Ready) || again
	}
	if again {
		g.release()
		return true
	}
	g.carryOut(joint, needsRead)
	return false
}

func (g group) setOf(inner *plan.Set) *set {
	return g.sets[slices.IndexFunc(g.sets, func(s *set) bool { return s.Set == inner })]
}

// release has each driver of a fold that came to nothing step by itself, as its timers are not set.
func (g group) release() {
	for _, d := range g.drivers {
		d.node.touch(d)
	}
}

func (g group) carryOut(joint plan.Joint, needsRead []bool) {
	node := g.drivers[0].node
	left := false
	for _, s := range g.sets {
		if s.dueAs != 0 && !slices.Contains(joint.Unfinished, s.Set) {
			s.foldedAt, left = node.progress, true
			node.dropDue(s)
		}
	}
	var joined []*Driver
	var plans []*plan.Plan
	next := make([]nextIO, len(joint.Plans))
	for i, p := range joint.Plans {
		next[i] = g.drivers[i].nextIO(p)
		if p.Joined {
			joined, plans = append(joined, g.drivers[i]), append(plans, p)
		}
	}
	carryOut := func(io nextIO) {
		for i, p := range joint.Plans {
			if d := g.drivers[i]; !p.Joined && next[i] == io {
				again := d.carryOut(p, needsRead[i])
				if again || left && len(d.dueSets) > 0 { // a later set may go now
					node.touch(d)
				}
			}
		}
	}
	// If only some I/O may start, what a set waits for goes first. Or one key's writes could keep another from ever reading.
	carryOut(readOrNothing)
	writeJoined(joined, plans)
	carryOut(writeBeforeRead)
	carryOut(onlyWrite)
}

// nextIO is what a driver starts to carry out a plan.
type nextIO int

const (
	readOrNothing   nextIO = iota
	writeBeforeRead        // it lacks parts, but reads of parts and writes take turns
	onlyWrite
)

func (d *Driver) nextIO(p *plan.Plan) nextIO {
	switch {
	case !p.Write || d.readsBefore():
		return readOrNothing
	case len(d.parts.missing) > 0:
		return writeBeforeRead
	}
	return onlyWrite
}

// writeJoined starts one write of several drivers' plans. If any of them has to read or to yield first, none writes,
// and their sets stay due.
func writeJoined(drivers []*Driver, plans []*plan.Plan) {
	waits := false
	for i, d := range drivers {
		d.adopt(plans[i])
		if d.readsBefore() {
			d.read()
			waits = true
		} else if d.mustYield(plans[i]) {
			waits = true
		}
	}
	if waits || len(drivers) == 0 {
		return
	}
	last := drivers[len(drivers)-1]
	if !last.mayStartIO() {
		return
	}
	ops, messages := make([]*operation, len(drivers)), 0
	for i, d := range drivers {
		plans[i].Draft.Join(messages)
		ops[i] = d.finish(plans[i])
		if ops[i] == nil {
			d.node.touch(d)
			return
		}
		messages += len(ops[i].io.Parts) + 1
	}
	io := ops[len(ops)-1].io
	for i, d := range drivers {
		d.send(ops[i])
		if d != last {
			io.Joined = append(io.Joined, JoinedIO{Key: d.Key, IO: ops[i].io})
			io.HasTickets = io.HasTickets || ops[i].io.HasTickets
		}
	}
	ops[len(ops)-1].joined = drivers
	last.start(io)
}

// doneJoined gives each driver its share of the result of a joint write.
func doneJoined(drivers []*Driver, now clock.Instant, result Result) {
	revisions := make([]uint64, len(drivers))
	for i, revision := len(drivers)-1, result.Revision; i >= 0 && result.Outcome == OK; i-- {
		revisions[i], revision = revision, revision-uint64(len(drivers[i].store.inFlight.io.Parts)+1)
	}
	for i, d := range drivers {
		d.node.touch(d)
		// The key that failed it is not known. Each may write once by itself, so that its own requests do not fail with the set.
		d.writesAlone = result.Outcome != OK
		d.done(now, Result{Outcome: result.Outcome, Revision: revisions[i], Err: result.Err})
	}
}
