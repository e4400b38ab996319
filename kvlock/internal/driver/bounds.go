package driver

import "time"

const (
	// IOTimeout is how long the store gets to answer. After that, a write's outcome is unknown.
	IOTimeout = 2 * time.Second

	// grace is how long past its own waiting time a request waits for the store. It is below protocol.AnswerWithin.
	grace = 4 * time.Second
	// lastAttemptBy cuts attempts short whose round trips add up, so that the last is answered within the grace.
	lastAttemptBy = grace - time.Second

	// The pause before the store is asked again doubles from one of these to maxBackoff.
	backoffAfterRefusal = time.Millisecond
	backoffAfterFailure = 50 * time.Millisecond
	maxBackoff          = 500 * time.Millisecond

	// choresFor is the least time for which a driver with no requests keeps trying to clean up after them.
	choresFor = 10 * time.Minute

	// A change to the queue that keeps nobody new out waits this long for a write to ride on.
	listWithin           = 100 * time.Millisecond
	listWithEventsWithin = 10 * time.Millisecond
	maxUnlisted          = 128 // so many new waiters do not wait

	// Another sidecar's waiters are dropped when they have let their turn go by for stallAfter, if this
	// sidecar's answers from the store have been prompt for calmFor. After stallAnywayAfter they go regardless.
	stallAfter       = 2 * time.Second
	promptWithin     = 500 * time.Millisecond
	calmFor          = 3 * time.Second
	stallAnywayAfter = 30 * time.Second

	// DefaultPoll is how often a key that somebody waits on is read, in case a hint was dropped.
	DefaultPoll = time.Second
	// listenAfterWrites is how many writes make a key busy enough to follow its hints and requests to yield.
	listenAfterWrites = 3

	// The others pause until the asker has written, or for tripsToWrite of its round trips, within these bounds.
	minYield, maxYield = 200 * time.Millisecond, time.Second
	tripsToWrite       = 6
	yieldAfterRefusals = 2
	maxYieldAskers     = 1024

	// The lost event comes a tenth of the lease before its end, within these bounds.
	minLostLead = 20 * time.Millisecond
	maxLostLead = time.Second
)
