package kvlock

import "github.com/natslock/natslock/kvlock/internal/clock"

// WithMaxOutcomes lets a test reach the limit with few tickets.
func (o Options) WithMaxOutcomes(limit int64) Options {
	o.maxOutcomes = limit
	return o
}

// ServerClock lets a test allow for what the locker does not know of the server's time.
func (l *Locker) ServerClock() *clock.Estimate { return l.loop.ServerClock() }
