//go:build ci

package examples_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/natslock/natslock/kvlock/natstest"
	"github.com/natslock/natslock/sidecar/sidecartest"
)

// job stands for each program that a recipe guards. It notes its start, and stays until it is let go.
const job = `#!/bin/sh
echo "$0" >>started
until [ -e "$0.leave" ]; do sleep 0.05; done
`

// recipe returns the commands under a heading of recipes.md.
func (r *rig) recipe(heading string, jobs ...string) []string {
	page, err := os.ReadFile("../recipes.md")
	r.must(err)
	block := regexp.MustCompile("(?s)\n## " + heading + "\n[^#]*?```sh\n(.*?)\n```").FindSubmatch(page)
	if block == nil {
		r.Fatalf("recipes.md has no commands under %q", heading)
	}
	for _, name := range jobs {
		r.write(name, job)
	}
	return strings.Split(string(block[1]), "\n")
}

// hosts starts a command n times, through both sidecars in turn.
func (r *rig) hosts(n int, command string) (started []*process) {
	for i := range n {
		started = append(started, r.shell([]*sidecartest.Sidecar{r.near, r.far}[i%2], command))
	}
	return started
}

func (r *rig) shell(via *sidecartest.Sidecar, command string) *process {
	return r.start(via, "sh", "-c", `cd "$0" && exec `+command, r.dir)
}

func (r *rig) awaitStarts(name string, n int) {
	r.Helper()
	starts := func() int { return strings.Count(r.read("started"), name) }
	natstest.WaitFor(r, "the start of "+name, func() bool { return starts() >= n })
	if starts() != n {
		r.Fatalf("want %d of %s, and these have started:\n%s", n, name, r.read("started"))
	}
}

func (r *rig) finish(name string, processes []*process) {
	r.Helper()
	r.write(name+".leave", "")
	for _, p := range processes {
		p.exits(0, "")
	}
}

func TestRecipeReadersAndWriters(t *testing.T) {
	r := newRig(t)
	commands := r.recipe("Readers and writers", "read-catalog", "write-catalog")
	readers := r.hosts(3, commands[0])
	r.awaitStarts("read-catalog", 3)
	writers := r.hosts(2, commands[1])
	r.await("catalog", 3, 2)
	r.finish("read-catalog", readers)
	r.await("catalog", 1, 1)
	r.awaitStarts("write-catalog", 1)
	r.finish("write-catalog", writers)
}

func TestRecipeSemaphore(t *testing.T) {
	r := newRig(t)
	deployments := r.hosts(7, r.recipe("Semaphore", "deploy")[0])
	r.await("deployments", 5, 2)
	r.awaitStarts("deploy", 5)
	r.finish("deploy", deployments)
	r.awaitStarts("deploy", 7)
}

func TestRecipeSeveralKeys(t *testing.T) {
	r := newRig(t)
	commands := r.recipe("Several keys", "transfer")
	transfers := append(r.hosts(2, commands[0]), r.hosts(2, commands[1])...)
	r.await("accounts/3", 1, 3)
	r.await("accounts/9", 1, 0)
	r.awaitStarts("transfer", 1)
	r.finish("transfer", transfers)
	r.awaitStarts("transfer", 4)
}

func TestRecipeRunOnce(t *testing.T) {
	r := newRig(t)
	command := r.recipe("Run-once job", "report")[0]
	r.finish("report", r.hosts(4, command))
	if late := r.shell(r.far, command).exits(0, ""); late != "" {
		t.Errorf("a late host says %q", late)
	}
	r.awaitStarts("report", 1)
	r.shell(r.near, "natslock unlock nightly-report --force").exits(0, "")
	r.finish("report", r.hosts(1, command))
	r.awaitStarts("report", 2)
}

func TestRecipeApproval(t *testing.T) {
	r := newRig(t)
	commands := r.recipe("Approval workflow")
	r.shell(r.near, commands[0]).exits(0, "")
	r.await("orders/42", 1, 0)
	r.shell(r.far, commands[1]).exits(0, "")
	r.await("orders/42", 0, 0)
}

func TestRecipeTicket(t *testing.T) {
	r := newRig(t)
	commands := r.recipe("A place in the queue")
	take, collect, cleanUp := commands[0], commands[1], commands[2]
	r.shell(r.near, "natslock lock imports --owner earlier --ttl 1h").exits(0, "")
	r.shell(r.near, take).exits(73, "position 1")
	r.shell(r.far, take).exits(73, "position 1")
	r.shell(r.far, cleanUp).exits(0, "removed the ticket")
	r.await("imports", 1, 0)

	r.shell(r.near, take).exits(73, "position 1")
	collecting := r.shell(r.far, collect)
	r.shell(r.near, "natslock unlock imports --owner earlier").exits(0, "")
	collecting.exits(0, "ticket-")
	r.await("imports", 1, 0)
	r.shell(r.near, cleanUp).exits(0, "")
	r.await("imports", 0, 0)
}
