package guardian

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/natslock/natslock/cmd/natslock/internal/proctree"
)

// ErrKilled means that the guardian died while the command ran, and that the front killed the command.
var ErrKilled = errors.New("the guardian process died")

// Result is how a guardian ended.
type Result struct {
	Code        int  // as a shell would give it
	Interrupted bool // the front got SIGINT
}

// Delegate starts this program again as a guardian with args, passes on signals, and returns when it has ended.
func Delegate(args []string) (Result, error) {
	signals := catch(passedSignals...)
	tree, err := proctree.Adopt()
	if err != nil {
		return Result{}, err
	}
	process, socket, err := startGuardian()
	if err != nil {
		return Result{}, fmt.Errorf("cannot start the guardian process: %w", err)
	}
	f := front{link: newLink[order, report](socket), witness: startWitness()}
	f.link.send(order{Args: args})
	f.relay(signals)
	f.witness.dismiss()

	state, err := process.Wait()
	if f.commandRuns {
		return Result{}, cmp.Or(killOrphans(tree), ErrKilled)
	}
	if err != nil {
		return Result{}, err
	}
	return Result{exitCode(state.Sys().(syscall.WaitStatus)), f.interrupted}, nil
}

// startGuardian lets the guardian inherit its socket under the number that it has here. Moving it to 3 would
// replace a descriptor that the user opened for the command.
func startGuardian() (*os.Process, *os.File, error) {
	program, err := ownProgram()
	if err != nil {
		return nil, nil, err
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	defer syscall.Close(pair[1])
	syscall.CloseOnExec(pair[0])
	process, err := os.StartProcess(program, []string{processName, strconv.Itoa(pair[1])},
		&os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	return process, os.NewFile(uintptr(pair[0]), "guardian"), err
}

type front struct {
	link        link[order, report]
	witness     *witness
	commandRuns bool
	interrupted bool
}

// relay returns when the guardian has gone.
func (f *front) relay(signals <-chan os.Signal) {
	for {
		select {
		case caught := <-signals:
			s := caught.(syscall.Signal)
			f.pass(s, f.witness.claim(s))
		case r, alive := <-f.link.received:
			if !alive {
				return
			}
			f.note(r)
		}
	}
}

func (f *front) pass(s syscall.Signal, toGroup bool) {
	f.interrupted = f.interrupted || s == syscall.SIGINT
	f.link.send(order{Signal: s, ToGroup: toGroup})
}

func (f *front) note(r report) {
	f.commandRuns = r != treeSettled
	if r == commandEnded {
		for s := range f.witness.unclaimed() {
			f.pass(s, true)
		}
		f.link.send(order{Last: true})
	}
}

// killOrphans gives no grace, since only the guardian knew when the lease ends.
func killOrphans(tree *proctree.Tree) error {
	go proctree.Reap(func(int, syscall.WaitStatus) {})
	giveUp := time.Now().Add(maxDying)
	return kill(tree, func() bool { return time.Now().After(giveUp) })
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return Interrupt(status.Signal()).ExitCode()
	}
	return status.ExitStatus()
}
