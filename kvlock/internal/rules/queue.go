package rules

import (
	"math"
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
)

const (
	// MaxListed is how many of one sidecar's waiters a record lists, so that a write costs the same however many wait.
	MaxListed = 8
	// maxListingQueues is how many sidecars list waiters at all, which keeps the largest record under 1 MiB.
	maxListingQueues = 6

	// passWindow lets a waiter pass another sidecar's that is only this much older, which saves most hand-overs between sidecars.
	passWindow = 40 * time.Millisecond
)

// Queue is the waiters of one sidecar.
type Queue struct {
	ID      string   `json:"id"` // of one run of the sidecar
	Sidecar string   `json:"sidecar"`
	Waiters []Waiter `json:"waiters,omitempty"` // the first ones, in order

	// The rest are a count and the arrival of their first, which keeps later claims out as an exclusive waiter does.
	More      int        `json:"more,omitempty"`
	MoreSince clock.Time `json:"more_since,omitempty"`
}

// Waiter is a queued claim.
type Waiter struct {
	Claim
	Since clock.Time `json:"since"`
}

// Turn is the first waiter in line, while the holders leave room for it.
type Turn struct {
	Queue   string     `json:"queue"`
	Arrival clock.Time `json:"arrival"`
	Since   clock.Time `json:"since"` // from when it could have had the key
}

// Place is where a claim stands in line.
type Place struct {
	Queue string     // the claim's own sidecar, which keeps its own waiters in order
	Since clock.Time // the claim's arrival
}

// Behind returns the place of an attempt, which lets every waiter go first.
func Behind(queue string) Place { return Place{Queue: queue, Since: math.MaxInt64} }

func (q *Queue) size() int { return len(q.Waiters) + q.More }

// at returns the waiter at an index up to len(q.Waiters), where the rest stand as one exclusive waiter.
func (q *Queue) at(i int) (Waiter, bool) {
	if i < len(q.Waiters) {
		return q.Waiters[i], true
	}
	return Waiter{Since: q.MoreSince}, i == len(q.Waiters) && q.More > 0
}

// ahead returns the other sidecars' waiters that a claim may not pass.
func (d *Draft) ahead(place Place) (c company) {
	for i := range d.Queues {
		q := &d.Queues[i]
		for n := 0; q.ID != place.Queue; n++ {
			w, ok := q.at(n)
			if !ok || w.Since >= place.Since.Add(-passWindow) {
				break
			}
			c = c.with(w.Claim)
		}
	}
	return c
}

// Listable returns how many waiters the sidecar with this id may list.
func (d *Draft) Listable(id string) int {
	listing := 0
	for i := range d.Queues {
		if d.Queues[i].ID != id && len(d.Queues[i].Waiters) > 0 {
			listing++
		}
	}
	if listing >= maxListingQueues {
		return 0
	}
	return MaxListed
}

// Need is how much a change of a sidecar's queue matters to the others.
type Need int

// The needs.
const (
	Unchanged Need = iota
	CanWait        // the stored queue keeps out the same claims
	Urgent
)

// SetQueue replaces a sidecar's queue.
func (d *Draft) SetQueue(next Queue) Need {
	var old Queue
	i := slices.IndexFunc(d.Queues, func(q Queue) bool { return q.ID == next.ID })
	if i >= 0 {
		old = d.Queues[i]
		d.Queues = slices.Delete(d.Queues, i, i+1)
	}
	if next.size() > 0 {
		d.Queues = append(d.Queues, next)
	}
	switch {
	case slices.Equal(old.Waiters, next.Waiters) && old.More == next.More && old.MoreSince == next.MoreSince:
		return Unchanged
	case old.covers(&next):
		return CanWait
	}
	return Urgent
}

// covers reports whether q lists no waiter that has left next, and has one that shuts out whatever next's would.
func (q *Queue) covers(next *Queue) bool {
	shut := false
	for i := 0; ; i++ {
		old, ok := q.at(i)
		if !ok {
			return shut
		}
		if now, ok := next.at(i); !ok || now.Since != old.Since {
			return false
		}
		shut = shut || !old.Shared
	}
}

// Stalled returns for how long another sidecar has surely let its turn go by.
func (d *Draft) Stalled(own string) (time.Duration, bool) {
	return d.Now.Early.Sub(d.Turn.Since), d.Turn.Queue != "" && d.Turn.Queue != own
}

// DropStalled removes the queue of the sidecar whose turn it is. If it lives, it comes back with its old places.
func (d *Draft) DropStalled() {
	d.SetQueue(Queue{ID: d.Turn.Queue})
	d.noteTurn(d.Now.Late)
}

// noteTurn brings Turn up to date. A waiter that newly has room has had it from since.
func (d *Draft) noteTurn(since clock.Time) {
	var first Waiter
	var queue string
	for i := range d.Queues {
		w, _ := d.Queues[i].at(0)
		if id := d.Queues[i].ID; queue == "" || w.Since < first.Since || w.Since == first.Since && id < queue {
			first, queue = w, id
		}
	}
	switch {
	case queue == "" || !d.withHolders(company{}.with(first.Claim), everyHolder).fits():
		d.Turn = Turn{}
	case d.Turn.Queue != queue || d.Turn.Arrival != first.Since:
		d.Turn = Turn{Queue: queue, Arrival: first.Since, Since: since}
	}
}
