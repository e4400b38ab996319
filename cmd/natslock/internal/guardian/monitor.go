package guardian

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// maxMonitorDelay bounds the wait for the monitor's shell, and how long a signal that it saw is remembered.
const maxMonitorDelay = 2 * time.Second

// monitor finds out whether a signal went to the whole process group, as Ctrl-C does, or to the launcher alone.
// In the first case the command has had it already, and many programs skip their clean-up at a second Ctrl-C.
// Go does not say who sent a signal, so an idle shell waits in the group and prints the number of each that it gets.
// Without a shell, every signal is passed on.
type monitor struct {
	shell *monitorShell // nil if none could be started
	seen  groupSignals
}

// groupSignals holds the time at which each signal last went to the group.
type groupSignals map[syscall.Signal]time.Time

// startMonitor returns when the shell has set its traps.
func startMonitor() *monitor {
	m := &monitor{shell: startMonitorShell(), seen: groupSignals{}}
	m.refresh()
	return m
}

// claim reports whether a signal that the launcher just got went to the group. It reports each only once.
func (m *monitor) claim(s syscall.Signal) bool {
	m.refresh()
	_, seen := m.seen[s]
	delete(m.seen, s)
	return seen
}

// unclaimed returns the signals to the group that the launcher has yet to notice.
func (m *monitor) unclaimed() groupSignals {
	m.refresh()
	return m.seen
}

func (m *monitor) refresh() {
	if m.shell == nil {
		return
	}
	seen, answered := m.shell.ask()
	if !answered {
		m.stop()
		m.shell = startMonitorShell()
	}
	maps.Copy(m.seen, seen)
	maps.DeleteFunc(m.seen, func(_ syscall.Signal, at time.Time) bool { return time.Since(at) > maxMonitorDelay })
}

func (m *monitor) stop() {
	if m.shell != nil {
		_ = m.shell.Process.Kill()
		_ = m.shell.Wait()
	}
}

// monitorLoop answers each line of input with 0. A shell runs its pending traps before its next command, so it
// prints every earlier signal before that 0. A trap also makes read fail, which must not end the loop.
const monitorLoop = `while trapped=; if read _; then echo 0; else [ "$trapped" ]; fi; do :; done`

type monitorShell struct {
	*exec.Cmd
	questions io.Writer
	answers   chan groupSignals // closed when the shell has gone
}

func startMonitorShell() *monitorShell {
	var traps strings.Builder
	for _, s := range passedSignals {
		fmt.Fprintf(&traps, "trap 'trapped=1; echo %[1]d' %[1]d;", s)
	}
	cmd := exec.Command("/bin/sh", "-c", traps.String()+monitorLoop, "signal-monitor")
	cmd.Env = []string{}
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if inputErr != nil || outputErr != nil || cmd.Start() != nil {
		return nil
	}
	shell := &monitorShell{cmd, input, make(chan groupSignals, 1)}
	go shell.listen(output)
	return shell
}

func (s *monitorShell) listen(output io.Reader) {
	defer close(s.answers)
	seen := groupSignals{}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if number, _ := strconv.Atoi(lines.Text()); number != 0 {
			seen[syscall.Signal(number)] = time.Now()
		} else {
			s.answers <- seen
			seen = groupSignals{}
		}
	}
}

// ask returns what the shell saw since it was last asked.
func (s *monitorShell) ask() (seen groupSignals, answered bool) {
	_ = s.Process.Signal(syscall.SIGCONT) // it stops with the job, and the launcher may have been resumed alone
	_, _ = io.WriteString(s.questions, "\n")
	select {
	case seen, answered = <-s.answers:
	case <-time.After(maxMonitorDelay):
	}
	return seen, answered
}
