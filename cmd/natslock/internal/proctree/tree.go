// Package proctree finds and signals the descendants of this process, and no other.
package proctree

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"
)

// process identifies one process. A pid alone does not, since the kernel reuses pids.
type process struct {
	pid     int
	started uint64
}

type entry struct {
	process
	parent int
}

// Tree is the descendants that this process has started since [Adopt].
type Tree struct {
	// members are the descendants at the last scan. Where orphans cannot be adopted, this is the only way to find them.
	members map[process]bool
	// spared are children from before Adopt. A shell that execs this program passes its own children on to it.
	spared map[process]bool
}

// Adopt begins a tree. On Linux this process becomes the parent of every descendant that is orphaned,
// so none can leave the tree; the caller must [Reap] them.
func Adopt() (*Tree, error) {
	t := &Tree{}
	if mayHaveChildren() {
		if err := t.look(); err != nil {
			return nil, err
		}
		t.spared, t.members = t.members, nil
	}
	return t, adoptOrphans()
}

// Signal sends the signals to every member. One that cannot be found or reached keeps [Tree.Empty] false.
func (t *Tree) Signal(signals ...syscall.Signal) {
	_ = t.look()
	for _, member := range slices.SortedFunc(maps.Keys(t.members), oldestFirst) {
		member.signal(signals)
	}
}

// Empty reports whether every member has ended and been reaped.
func (t *Tree) Empty() bool {
	if adoptsOrphans && len(t.spared) == 0 {
		return !mayHaveChildren() // exact, whereas a scan can miss a process that forks and exits during it
	}
	return t.look() == nil && len(t.members) == 0
}

// Reap collects the children of this process until there are none, and reports when each stops, continues or ends.
func Reap(changed func(pid int, status syscall.WaitStatus)) {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED|syscall.WCONTINUED, nil); {
		case err == nil:
			changed(pid, status)
		case !errors.Is(err, syscall.EINTR):
			return
		}
	}
}

// oldestFirst puts a shell before its children, so that it cannot see one die and go on to its next command.
func oldestFirst(a, b process) int {
	return cmp.Or(cmp.Compare(a.started, b.started), cmp.Compare(a.pid, b.pid))
}

func (t *Tree) look() error {
	all, err := listProcesses()
	if err != nil {
		return err
	}
	childrenOf := map[int][]process{}
	var found []process
	for _, e := range all {
		childrenOf[e.parent] = append(childrenOf[e.parent], e.process)
		if t.members[e.process] {
			found = append(found, e.process)
		}
	}
	found = append(found, childrenOf[os.Getpid()]...)
	t.members = map[process]bool{}
	for i := 0; i < len(found); i++ {
		if p := found[i]; !t.members[p] && !t.spared[p] {
			t.members[p] = true
			found = append(found, childrenOf[p.pid]...)
		}
	}
	return nil
}

// signal takes a handle first and checks the identity second, so on Linux it cannot hit a new owner of the pid.
func (p process) signal(signals []syscall.Signal) {
	handle, _ := os.FindProcess(p.pid) // never fails on Unix
	defer func() { _ = handle.Release() }()
	if now, err := readProcess(p.pid); err != nil || now.process != p {
		return
	}
	for _, signal := range signals {
		_ = handle.Signal(signal)
	}
}
