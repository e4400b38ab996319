package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/natslock/natslock/docs/examples/temporal/ticketlock"
	"github.com/natslock/natslock/protocol"
)

var workflowCount = flag.Int("workflows", minWorkflows, "how many workflows TestOneKeyUnderFaults queues")

const (
	minWorkflows = 12

	faultKey    = "imports/customers"
	claim       = 3 * time.Second
	maxDuration = 45 * time.Second // Temporal can take 25 s to replace a killed worker
	workTakes   = 200 * time.Millisecond

	// A fault comes up to this long after some work has started, so it can meet any step of a hand-off.
	maxFaultDelay = 2 * workTakes
	maxFaults     = 24 // of those that strike at random
	// Of each group of this many workflows, one is terminated while it holds the key, and one while it waits.
	groupSize              = 40
	holderPlace, waitPlace = 1, 5
)

// trial is one run of TestOneKeyUnderFaults.
type trial struct {
	*rig
	history
	runs    []client.WorkflowRun
	endless []string // the workflows that work until they are terminated, and have not been yet
	began   time.Time
	faults  map[string]int
}

func TestOneKeyUnderFaults(t *testing.T) {
	if *workflowCount < minWorkflows {
		t.Fatalf("-workflows must be at least %d, to leave room for the faults", minWorkflows)
	}
	t.Parallel()
	tr := &trial{rig: newRig(t), history: history{Terminated: map[string]time.Time{}}, began: time.Now(), faults: map[string]int{}}
	stopLooking := tr.keepLooking()
	defer stopLooking()

	tr.closeGate(faultKey)
	tr.queueAll()
	tr.unlock(faultKey, gateOwner)
	tr.injectFaults()
	for _, run := range tr.runs {
		if _, terminated := tr.Terminated[run.GetID()]; !terminated {
			if err := tr.result(run); err != nil {
				t.Errorf("%s did not finish: %v", run.GetID(), err)
			}
		}
	}
	// A terminated workflow's ticket stays, as absent, if no bridge heard its notice.
	tr.awaitStatus(faultKey, "nothing left but absent tickets of terminated workflows", func(s protocol.Status) bool {
		return len(s.Holders) == 0 && s.WaiterCount == len(s.Waiters) && !slices.ContainsFunc(s.Waiters, func(w protocol.Waiter) bool {
			return !w.Absent || tr.Terminated[workflowOf(w.Owner)].IsZero()
		})
	})
	stopLooking()

	tr.Exchanges, tr.Work = tr.record.of(faultKey), tr.work()
	verdict := tr.check()
	for _, violation := range verdict.violations {
		t.Error(violation)
	}
	t.Logf("%d workflows, %d terminated, %d grants, %d missed turns that changed the order; faults: %v",
		len(tr.runs), len(tr.Terminated), verdict.grants, verdict.missedTurns, tr.faults)
}

// keepLooking records the key's status, which shows the grants whose replies were lost.
func (tr *trial) keepLooking() (stop func()) {
	ctx, cancel := context.WithCancel(tr.Context())
	var looking sync.WaitGroup
	looking.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(2 * lookEvery) {
			_, _ = tr.look(faultKey) // it fails while the store has no leader
		}
	})
	return func() { cancel(); looking.Wait() }
}

func (tr *trial) note(fault, victim string) {
	tr.faults[fault]++
	tr.Logf("%5.1fs %s: %s", time.Since(tr.began).Seconds(), fault, victim)
}

// startNext starts a workflow. The one before must have its ticket, so that the order of the tickets is known.
func (tr *trial) startNext(takes time.Duration) (id string) {
	// More workflows poll less often, so that the dev server's load stays the same.
	poll := time.Duration(max(*workflowCount, groupSize)) * 250 * time.Millisecond
	job := Job{Lock: ticketlock.Options{Key: faultKey, Claim: claim, MaxDuration: maxDuration, Poll: poll}, Takes: takes}
	id = fmt.Sprintf("wf-%03d", len(tr.Queue))
	tr.Queue, tr.runs = append(tr.Queue, id), append(tr.runs, tr.start("Import", id, job))
	return id
}

func (tr *trial) queueAll() {
	for i := range *workflowCount {
		if i%groupSize == holderPlace {
			tr.endless = append(tr.endless, tr.startNext(time.Hour))
		} else {
			tr.startNext(workTakes)
		}
		if i%groupSize == groupSize-1 {
			tr.kills()[i/groupSize%len(tr.kills())]()
		}
		tr.awaitQueue(faultKey, 1, i+1)
	}
	for i := waitPlace; i < len(tr.Queue); i += groupSize {
		tr.terminate("terminate a waiter", tr.Queue[i])
	}
}

func (tr *trial) kills() []func() { return []func(){tr.killSidecar, tr.killLeader, tr.killWorker} }

// injectFaults paces the faults by the workflows' progress, so that all come while tickets wait.
func (tr *trial) injectFaults() {
	faults := append(tr.kills(), tr.terminateNext)
	count := min(len(tr.Queue)/4, maxFaults)
	spacing := len(tr.Queue) * 3 / 4 / (count + 1)
	for done := 0; done < count || len(tr.endless) > 0; {
		started := map[string]string{} // owners, by workflow
		before, holder := len(tr.work()), -1
		isDue := func() bool { return done < count && len(started) > spacing*(done+1) }
		tr.await("a workflow to start its work", func() bool {
			lines := tr.work()
			for _, line := range lines {
				started[workflowOf(line.Owner)] = line.Owner
			}
			holder = slices.IndexFunc(tr.endless, func(id string) bool { return started[id] != "" })
			return holder >= 0 || isDue() || len(lines) > before
		})
		switch {
		case holder >= 0:
			tr.terminateHolder(started[tr.endless[holder]])
			tr.endless = slices.Delete(tr.endless, holder, holder+1)
		case isDue():
			time.Sleep(rand.N(maxFaultDelay))
			faults[done%len(faults)]()
			done++
		}
	}
}

func (tr *trial) killWorker() {
	victim := tr.workers[rand.N(len(tr.workers))]
	tr.note("kill a worker", victim.name)
	victim.restart()
}

func (tr *trial) killSidecar() {
	victim := tr.sidecars[rand.N(len(tr.sidecars))]
	tr.note("kill a sidecar", victim.name)
	victim.restart()
}

func (tr *trial) killLeader() {
	victim := tr.leader()
	tr.note("kill the leader", victim.name)
	victim.kill()
	tr.await("another server to lead", func() bool {
		leader, _ := tr.findLeader()
		return leader != nil && leader != victim
	})
	victim.start()
}

func (tr *trial) terminate(fault, id string) {
	at := time.Now()
	err := tr.temporal.TerminateWorkflow(tr.Context(), id, "", "test")
	if err != nil && tr.result(tr.runs[slices.Index(tr.Queue, id)]) == nil {
		return // it finished first
	}
	tr.must(err)
	tr.Terminated[id] = at
	tr.note(fault, id)
}

func anyStatus(protocol.Status) bool { return true }

// terminateNext races a workflow's collecting of the key. If the workflow wins, nobody cleans up, and its grant runs out.
func (tr *trial) terminateNext() {
	for _, w := range tr.awaitStatus(faultKey, "a status", anyStatus).Waiters {
		if id := workflowOf(w.Owner); !w.Absent && tr.Terminated[id].IsZero() && !slices.Contains(tr.endless, id) {
			tr.terminate("terminate the next in line", id)
			return
		}
	}
}

// terminateHolder cleans up as an operator would. No worker runs at that moment, so the next ticket misses its turn.
func (tr *trial) terminateHolder(owner string) {
	isPresent := func(w protocol.Waiter) bool { return !w.Absent }
	if !slices.ContainsFunc(tr.awaitStatus(faultKey, "a status", anyStatus).Waiters, isPresent) {
		tr.startNext(workTakes) // the holder has missed turns itself, and came last
	}
	waiters := tr.awaitStatus(faultKey, "a ticket behind "+owner, func(s protocol.Status) bool {
		return slices.ContainsFunc(s.Waiters, isPresent)
	}).Waiters
	next := waiters[slices.IndexFunc(waiters, isPresent)].Owner

	tr.terminate("terminate the holder", workflowOf(owner))
	tr.note("kill every worker", "until "+workflowOf(next)+" has missed its turn")
	for _, worker := range tr.workers {
		worker.kill()
	}
	tr.unlock(faultKey, owner)
	tr.awaitStatus(faultKey, "a missed turn", func(s protocol.Status) bool {
		return slices.ContainsFunc(s.Waiters, func(w protocol.Waiter) bool { return w.Absent && w.Owner == next })
	})
	for _, worker := range tr.workers {
		worker.start()
	}
}
