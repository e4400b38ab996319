//go:build ci

package examples_test

import (
	"fmt"
	"testing"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

func TestAllLanguagesCountUnderOneLock(t *testing.T) {
	r := newRig(t)
	file := r.write("count", "0\n")
	gate, err := r.client.Lock(r.ctx, "counter", client.Options{})
	r.must(err)
	var counters []*process
	for range 2 {
		counters = append(counters,
			r.start(r.near, "python3", "python/count.py", file), r.start(r.far, "python3", "python/count.py", file),
			r.start(r.near, "node", "node/count.mjs", file, "100"), r.start(r.near, "shell/count.sh", file))
	}
	r.await("counter", 1, len(counters))
	r.must(gate.Unlock(r.ctx))

	tokens := make([]uint64, len(counters)+1)
	tokens[0] = gate.Token()
	for _, p := range counters {
		var count int
		var token uint64
		_, err := fmt.Sscanf(p.exits(0, "counted"), "counted to %d with token %d", &count, &token)
		r.must(err)
		tokens[count] = token
	}
	for count := 1; count < len(tokens); count++ {
		if tokens[count] <= tokens[count-1] {
			t.Fatalf("the tokens by count are %v", tokens)
		}
	}
	_, err = r.client.Lock(r.ctx, "counter", client.Options{NoWait: true})
	r.must(err)
}

func TestNoLanguageCountsWithoutASidecar(t *testing.T) {
	r := newRig(t)
	file := r.write("count", "0\n")
	r.near.Stop()
	r.far.Stop()
	r.start(r.near, "python3", "python/count.py", file).exits(1, "Error")
	r.start(r.near, "node", "node/count.mjs", file).exits(1, "no responders")
	r.start(r.near, "shell/count.sh", file).exits(75, "no lock")
	if got := r.read("count"); got != "0\n" {
		t.Errorf("the count is %q", got)
	}
}

func TestNodeRenews(t *testing.T) {
	r := newRig(t)
	file := r.write("count", "0\n")
	slow := r.start(r.near, "node", "node/count.mjs", file, "4000")
	r.await("counter", 1, 0)
	r.start(r.far, "python3", "python/count.py", file).exits(0, "counted to 2")
	slow.exits(0, "counted to 1")
}

func TestNodeStopsWhenTheLockIsLost(t *testing.T) {
	for cause, lose := range map[string]func(r *rig){
		"forced":            func(r *rig) { r.force("counter") },
		"its lease ran out": func(r *rig) { r.near.Stop(); r.far.Stop() },
	} {
		t.Run(cause, func(t *testing.T) {
			r := newRig(t)
			p := r.start(r.near, "node", "node/count.mjs", r.write("count", "0\n"), "600000")
			r.await("counter", 1, 0)
			r.awaitRenewal("counter")
			lose(r)
			p.exits(1, "lost the lock on counter: "+cause)
		})
	}
}

func TestPythonBlockThatRaisesIsReportedToTheNextHolder(t *testing.T) {
	r := newRig(t)
	r.start(r.near, "python3", "-c", `
import natslock
with natslock.lock("k", ttl_ms=3600_000):
    raise RuntimeError("half done")
`).exits(1, "half done")
	next, err := r.client.Lock(r.ctx, "k", client.Options{})
	if r.must(err); next.Previous() == nil || next.Previous().Ended != protocol.EndedDisconnected {
		t.Errorf("the next grant is %s", next.Grants()[0].Raw)
	}
}

func TestPythonCheckFindsAForcedUnlock(t *testing.T) {
	r := newRig(t)
	p := r.start(r.near, "python3", "-c", `
import natslock, time
with natslock.lock("k") as held:
    while held.check():
        time.sleep(0.02)
`)
	r.await("k", 1, 0)
	r.force("k")
	p.exits(1, "not_held (forced)")
}

func TestApprovalThroughAnotherSidecar(t *testing.T) {
	r := newRig(t)
	const script = "python/approval.py"
	submitted := r.start(r.near, "python3", script, "submit", "42", "wf-7").exits(0, "waits for approval")
	r.start(r.far, "python3", script, "submit", "42", "wf-7").exits(0, submitted)
	r.start(r.near, "python3", script, "submit", "42", "wf-8").exits(1, "waiting after attempt 2")
	r.near.Stop()
	r.start(r.far, "python3", script, "approve", "42", "wf-8").exits(1, "not_held")
	r.start(r.far, "python3", script, "approve", "42", "wf-7").exits(0, "shipping orders/42")
	r.start(r.far, "python3", script, "submit", "42", "wf-8").exits(0, "waits for approval")
	r.force("orders/42")
	r.start(r.far, "python3", script, "approve", "42", "wf-8").exits(1, "not_held")
}
