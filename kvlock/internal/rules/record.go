// Package rules is the rules of one lock, as pure functions from a record, a request
// and a time to the next record and an outcome. It has no clock, goroutine or I/O.
package rules

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/protocol"
)

const (
	// MaxGrantsPerWrite is the number of tokens that one revision gives.
	MaxGrantsPerWrite = 64

	maxEnded      = 16               // entries in each of Ended and Cancelled
	endedShownFor = 10 * time.Second // how long a failed unlock or renew says how a lease ended

	// A record outlives all that it lists by this much, which also covers a TTL's rounding and the clock margin.
	linger = 10 * time.Second
	// Waiters keep a record for longer, so that their places outlast a failover.
	lingerForWaiters = 30 * time.Second
)

// Record is all that is stored about one key. Its JSON is the stored format: see docs/architecture.md.
// A record that has been decoded or written is never changed; a [Draft] changes a copy.
type Record struct {
	Version int      `json:"v"`
	Holders []Holder `json:"holders,omitempty"` // they fit together, and are in the order of their tokens
	Queues  []Queue  `json:"queues,omitempty"`  // at most one a sidecar, and none is empty
	Turn    Turn     `json:"turn,omitzero"`
	Last    Last     `json:"last,omitzero"`

	Ended     History `json:"ended,omitempty"`     // the last grants that ended
	Cancelled History `json:"cancelled,omitempty"` // the last unlocks that found no grant; apart, so that they push out no ending

	// KeepUntil keeps the record in place, so that a stray write that expects no record cannot land.
	KeepUntil clock.Time `json:"keep_until,omitempty"`
}

// Claim is what a holder or a waiter asks for, and who asks.
type Claim struct {
	Owner  string `json:"owner,omitempty"`
	Note   string `json:"note,omitempty"`
	Shared bool   `json:"shared,omitempty"`
	Slots  int    `json:"slots,omitempty"`
	PID    int    `json:"pid,omitempty"`
}

// Holder is a grant. One that has ended stays listed for as long as it still keeps others out.
type Holder struct {
	Claim
	Lease   Lease  `json:"lease"`
	Sidecar string `json:"sidecar"`

	// A write cannot know its revision, so a new grant has only its Place in that write. Whoever reads it works out the Token.
	Token uint64 `json:"token,omitempty"`
	Place int    `json:"place,omitempty"`

	TTL       protocol.Millis `json:"ttl_ms"`
	OldTTL    protocol.Millis `json:"old_ttl_ms,omitempty"` // the longest before a renewal asked for less; never beside a Stamp
	GrantedAt clock.Time      `json:"granted_at"`
	EndsAt    clock.Time      `json:"ends_at"` // only grows, and never passes HardEnd
	HardEnd   clock.Time      `json:"hard_end,omitempty"`
	HoldUntil clock.Time      `json:"hold_until,omitempty"`

	Previous protocol.Previous `json:"previous,omitzero"`
	Binding  string            `json:"binding,omitempty"` // the connection that it is bound to
	// Stamp names the request that made the grant, for as long as no other can have been told of it.
	// Only that request's sidecar may give the grant back, and only while the stamp is there.
	Stamp string          `json:"stamp,omitempty"`
	Ended protocol.Ending `json:"ended,omitempty"`
}

// Last is the ending that the next grant is told of.
type Last struct {
	protocol.Previous
	Told bool `json:"told,omitempty"` // until then, a clean ending does not replace an unclean one
}

// Lease is the digest of a lease's name. Whoever may read the bucket does not learn the name.
type Lease string

const leaseDigestBytes = 15

// LeaseOf returns the digest of name, or nothing for no name.
func LeaseOf(name string) Lease {
	if name == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(name))
	return Lease(base64.RawURLEncoding.EncodeToString(sum[:leaseDigestBytes]))
}

// WaitsOf returns what a cancel stores in place of a lease, to name all the waits of an owner.
func WaitsOf(owner string) Lease { return "owner:" + LeaseOf(owner) }

// NamesOwner reports whether l came from [WaitsOf].
func (l Lease) NamesOwner() bool { return strings.HasPrefix(string(l), "owner:") }

// Live returns the holder that has the lease and has not ended.
func (r *Record) Live(lease Lease) *Holder {
	return r.find(func(h *Holder) bool { return h.Lease == lease && h.Ended == "" })
}

// Holding returns the holder that has the token and has not ended.
func (r *Record) Holding(token uint64) *Holder {
	return r.find(func(h *Holder) bool { return h.Token == token && h.Ended == "" })
}

// EndOf returns how the grant with the token ended, if the record still says. Forcing its minimum hold is a later entry.
func (r *Record) EndOf(token uint64) (Ended, bool) {
	if i := slices.IndexFunc(r.Ended, func(e Ended) bool { return e.Token == token }); i >= 0 {
		return r.Ended[i], true
	}
	return Ended{}, false
}

// RecallsSince reports whether the record still lists every grant that ended after a revision.
func (r *Record) RecallsSince(revision uint64) bool {
	return len(r.Ended) < maxEnded || r.Ended[0].Revision <= revision
}

func (r *Record) find(wanted func(*Holder) bool) *Holder {
	for i := range r.Holders {
		if wanted(&r.Holders[i]) {
			return &r.Holders[i]
		}
	}
	return nil
}

// Settle fills in what the write of the record could not know.
func (r *Record) Settle(revision uint64) {
	for i := range r.Holders {
		if h := &r.Holders[i]; h.Token == 0 {
			h.Token, h.Place = revision*MaxGrantsPerWrite+uint64(h.Place), 0
		}
	}
	for _, list := range []History{r.Ended, r.Cancelled} {
		for i := range list {
			if list[i].Revision == 0 {
				list[i].Revision = revision
			}
		}
	}
}

// Lifetime returns the TTL that a write of the record needs, in whole seconds as the server takes it.
func (r *Record) Lifetime(now clock.Interval) time.Duration {
	last := max(now.Early, r.KeepUntil)
	for i := range r.Holders {
		last = max(last, r.Holders[i].takenUntil())
	}
	lifetime := last.Sub(now.Early) + linger
	if len(r.Queues) > 0 {
		lifetime += lingerForWaiters
	}
	return lifetime.Truncate(time.Second) + time.Second
}

// grantedIn returns the revision whose write made the grant.
func (h *Holder) grantedIn() uint64 { return h.Token / MaxGrantsPerWrite }

// ranOut reports whether the lease has surely passed with no ending written.
func (h *Holder) ranOut(now clock.Interval) bool { return h.Ended == "" && h.EndsAt <= now.Early }

// takenUntil returns when the holder stops keeping others out, but for the clock margin.
func (h *Holder) takenUntil() clock.Time {
	if h.Ended == "" || h.Ended == protocol.EndedExpired {
		return max(h.EndsAt, h.HoldUntil)
	}
	return h.HoldUntil
}

// freeAt allows for a holder whose end was set by a slower server's clock.
func (h *Holder) freeAt() clock.Time { return h.takenUntil().Add(clock.Margin) }
