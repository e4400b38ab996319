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

// ErrKilled means that the guardian died while the command ran, and that the launcher killed the command.
var ErrKilled = errors.New("the guardian process died")

// Result is how a guardian ended.
type Result struct {
	Code        int  // as a shell would give it
	Interrupted bool // the launcher got SIGINT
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
	l := launcher{conn: newConn[toGuardian, toLauncher](socket), monitor: startMonitor()}
	l.conn.send(toGuardian{Args: args})
	l.relay(signals)
	l.monitor.stop()

	state, err := process.Wait()
	if l.commandRuns {
		return Result{}, cmp.Or(killOrphans(tree), ErrKilled)
	}
	if err != nil {
		return Result{}, err
	}
	return Result{exitCode(state.Sys().(syscall.WaitStatus)), l.interrupted}, nil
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

type launcher struct {
	conn        conn[toGuardian, toLauncher]
	monitor     *monitor
	commandRuns bool
	interrupted bool
}

// relay passes on signals and answers the guardian, until the guardian has gone.
func (l *launcher) relay(signals <-chan os.Signal) {
	for {
		select {
		case caught := <-signals:
			s := caught.(syscall.Signal)
			l.pass(s, l.monitor.claim(s))
		case m, alive := <-l.conn.received:
			if !alive {
				return
			}
			l.handle(m)
		}
	}
}

func (l *launcher) pass(s syscall.Signal, toGroup bool) {
	l.interrupted = l.interrupted || s == syscall.SIGINT
	l.conn.send(toGuardian{Signal: s, ToGroup: toGroup})
}

func (l *launcher) handle(m toLauncher) {
	switch m {
	case commandStarting:
		l.commandRuns = true
	case commandEnded:
		for s := range l.monitor.unclaimed() {
			l.pass(s, true)
		}
		l.conn.send(toGuardian{Ack: true})
	case cleanupDone:
		l.commandRuns = false
	case ping:
		l.conn.send(toGuardian{Ack: true})
	}
}

// killOrphans sends SIGKILL with no grace period, since only the guardian knew when the lease ends.
func killOrphans(tree *proctree.Tree) error {
	go proctree.Reap(func(int, syscall.WaitStatus) {})
	giveUp := time.Now().Add(killTimeout)
	return kill(tree, func() bool { return time.Now().After(giveUp) })
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return Interrupt(status.Signal()).ExitCode()
	}
	return status.ExitStatus()
}
