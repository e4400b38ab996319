package record

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

// FeatureScheduling is needed while a key has a holder, a waiter or a ticket with a priority, supersede, a pool, a weight or a grace.
const FeatureScheduling Feature = "scheduling"

// NeedsScheduling reports whether the requester needs FeatureScheduling.
func (r *Requester) NeedsScheduling() bool {
	return r.Priority != 0 || r.Supersede || r.Pool != "" || r.PoolDigest != "" || r.Weight != 0 || r.Grace != 0
}

// PoolID is the same for two requesters that asked for the same pool.
func (r *Requester) PoolID() Lease {
	if r.PoolDigest != "" {
		return r.PoolDigest
	}
	return LeaseOf(r.Pool)
}

// Rank orders the queue: the lowest goes first. It is the time of arrival, less a vast span for each step of priority.
type Rank int64

const (
	maxPriority = 100
	// priorityShift leaves room for every time that a record may have, and for every ticket number of one priority.
	priorityShift = 53
)

// RankOf returns the rank of a request that arrived at since.
func RankOf(priority int, since clock.Time) Rank { return Rank(since) - Rank(priority)<<priorityShift }

// Rank returns the waiter's rank.
func (w *Waiter) Rank() Rank { return RankOf(w.Priority, w.Since) }

// Rank returns the ticket's rank. Tickets have the same order by rank as by number.
func (t *Ticket) Rank() Rank { return RankOf(t.Priority, t.Since) }

// firstNumber returns the lowest number of a ticket with a priority. Higher priorities have lower numbers.
func firstNumber(priority int) uint64 { return uint64(maxPriority-priority) << priorityShift }

func samePriority(number, other uint64) bool { return number>>priorityShift == other>>priorityShift }

// Newest names the last request with supersede. Any other waiter that has supersede has been superseded.
type Newest struct {
	Lease   Lease      `json:"lease,omitzero"` // for a ticket, all its owner's leases
	Ticket  uint64     `json:"ticket,omitzero"`
	Arrived clock.Time `json:"arrived"` // at the earliest
	Unknown Unknown    `json:",embed"`
}

// maxMembers is for how many members a record keeps the last ending.
const maxMembers = 256

// MemberEnd is how the last grant of a pool's member ended. The member "" stands for all that are not listed.
type MemberEnd struct {
	Member string `json:"member,omitzero"`
	Previous
}

// MemberEnds are the latest ones, oldest first. They are safe to lose.
type MemberEnds []MemberEnd

// Of returns the ending that the next holder of a member is told of.
func (list MemberEnds) Of(member string) (previous Previous) {
	for _, e := range list {
		if e.Member == member || e.Member == "" && previous.Ended == "" {
			previous = e.Previous
		}
	}
	return previous
}

// With returns a copy of the list with a member's new ending.
func (list MemberEnds) With(end MemberEnd) MemberEnds {
	list = append(slices.DeleteFunc(slices.Clone(list), func(e MemberEnd) bool { return e.Member == end.Member }), end)
	if oldest := slices.IndexFunc(list, func(e MemberEnd) bool { return e.Member != "" }); len(list)-oldest > maxMembers {
		return slices.Delete(list, oldest, oldest+1)
	}
	return list
}
