package main

import (
	"context"

	"github.com/natslock/natslock/test/bench/internal/scale"
)

// scaleParts are the parts beside the race, in the order in which they run. A part's method is printed above its figures.
var scaleParts = []struct {
	name    part
	measure func(scale.Plan, context.Context) ([]scale.Figure, error)
	method  string
}{
	{"commands", scale.Plan.MeasureCommands, "Each command is a new process, timed from its start to its exit. An election lasts from the leader's unlock until an observer sees the next leader."},
	{"slow-disk", scale.Plan.MeasureSlowDisk, "`strace` delays each fsync. The loads are those of the race."},
	{"distance", scale.Plan.MeasureDistance, "A proxy delays the link between a sidecar and its store."},
	{"limit", scale.Plan.MeasureLimit, "One client locks and unlocks through a sidecar that is a process apart from its store."},
	{"waiters", scale.Plan.MeasureWaiters, "Waiters queue on one key."},
	{"locks", scale.Plan.MeasureLocks, "64 clients take locks and keep them. The locks are then listed and unlocked."},
	{"churn", scale.Plan.MeasureChurn, "Each key is taken with a day's lease or a month's ticket and soon unlocked."},
	{"churn-capped", scale.Plan.MeasureCappedChurn, "The same in a bucket with a `max_bytes` of 64 MiB. The client repeats each lock that is answered with `overloaded`."},
	{"floods", scale.Plan.MeasureFloods, "Clients flood the sidecar in three ways. The run fails if a holder is refused a renewal meanwhile."},
	{"ticket-queue", scale.Plan.MeasureHandOffs, "A hand-off is an `unlock` and the next ticket's `await`. A new ticket follows each. Dead tickets have missed their turns, and stand ahead of 100 live ones."},
	{"ticket-burst", scale.Plan.MeasureBurst, "All requests are sent without waiting for an answer."},
	{"ticket-sleep", scale.Plan.MeasureSleepers, "Each key has a holder and one ticket. Then each gets a second ticket, all at once."},
	{"ticket-leftovers", scale.Plan.MeasureLeftovers, "Some tickets are granted and unlocked. Others run out or are cancelled, and leave an outcome for 24 hours."},
	{"sets-sparse", scale.Plan.MeasureSparseSets, "64 clients each lock two of 1,000 accounts, in alternate turns as one set and as two locks in sorted order."},
	{"sets-dense", scale.Plan.MeasureDenseSets, "64 clients each hold two of 16 accounts for 5 ms, in alternate turns as one set and as two locks in sorted order."},
	{"sets-large", scale.Plan.MeasureLargeSet, "One client locks 256 keys as a set, while another locks a key of its own."},
	{"scheduling", scale.Plan.MeasureScheduling, "A hand-off lasts from an `unlock` until the next waiter is answered. Priorities are drawn from -100 to 100. Every member of the pool is held."},
	{"observers", scale.Plan.MeasureObservers, "Each observer keeps a `status` with `changed_from` open. Reads and writes are counted at the NATS server."},
	{"history", scale.Plan.MeasureHistory, "Real locks fill the history, each on a new key."},
	{"explain", scale.Plan.MeasureExplain, "Owners wait for each other in a cycle."},
	{"cleanup", scale.Plan.MeasureCleanUp, "`unlock` with `all` ends five grants, five tickets and five waits, among keys that each have another owner."},
	{"crowd", scale.Plan.MeasureCrowd, "60 clients queue on one key, through separate sidecars and three nodes."},
	{"renewals", scale.Plan.MeasureRenewals, "One sidecar renews bound locks through a change of the store's leader, while another client locks and unlocks. The run fails if a lock is lost."},
	{"readers", scale.Plan.MeasureReaders, "256 shared holders renew while a writer waits. The run fails if one is lost, or if the writer is not next."},
	{"expiries", scale.Plan.MeasureExpiries, "Many leases end together, each with a waiter."},
	{"teams", scale.Plan.MeasureTeams, "One sidecar serves several buckets. On three nodes, each client goes through its bucket's leader."},
	{"soak", scale.Plan.MeasureSoak, "Two sidecars take about 80 writes a second, with every kind of lock, tickets, watches and a history of 1 MiB."},
}
