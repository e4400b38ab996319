// Package retention decides how the server is to keep each value, so that one which was replaced never counts again.
// It is pure, and the store and the simulation share it.
//
// After a crash the server rebuilds a bucket from its files, which can still have values that were replaced. If such a
// value's subject has no newer message by then, the value is back. Purges and rollups do not prevent that, as the server
// can lose its notes of them. So values are kept in one of two ways:
//
//   - A short value gets the one TTL that all short values get. It never goes before a value that it replaced.
//   - A long value gets no TTL, and nor does any value that follows it. The last of them stays until its lifetime has
//     passed and a [Census] has ruled out those before it. Then a sidecar clears it.
//
// Each value states its own lifetime. Once that has passed, readers take it as missing, whatever the server still has.
package retention

import "time"

const (
	// MaxShort is the longest lifetime of a short value. The record of a default lease fits in it.
	MaxShort = 45 * time.Second
	// ShortTTL is the TTL of every short value.
	ShortTTL = MaxShort + 2*time.Second
)

// Terms say how the server is to keep one value.
type Terms struct {
	Lifetime time.Duration // after which readers take it as missing
	TTL      time.Duration // after which the server removes it; 0 for never
	Short    bool          // what it replaced will have passed before it goes, or is ruled out
}

// Clearing is the terms of the empty message that clears a subject. Its TTL is the least that the server takes.
var Clearing = Terms{TTL: time.Second, Short: true}

// ForValue returns the terms of a value. overShort says that it surely replaces a short value, or none. With tight
// set, even a brief value is kept as a long one, which costs one more write but frees its room sooner.
func ForValue(lifetime time.Duration, overShort, tight bool) Terms {
	if lifetime <= MaxShort && overShort && !tight {
		return Terms{Lifetime: lifetime, TTL: ShortTTL, Short: true}
	}
	return ForLongValue(lifetime)
}

// ForLongValue returns terms that are safe whatever the value replaces.
func ForLongValue(lifetime time.Duration) Terms { return Terms{Lifetime: lifetime} }

// Passed reports whether a value of that age counts as missing.
func (t Terms) Passed(age time.Duration) bool { return age >= t.Lifetime }
