//go:build race

package sim

// A run has one goroutine, so the race detector would only make it slow.
func init() { *seeds = 20 }
