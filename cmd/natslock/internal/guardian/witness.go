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

// maxWitnessDelay bounds the wait for a witness, and the age of what it saw.
const maxWitnessDelay = 2 * time.Second

// witness tells a signal to the whole process group, such as Ctrl-C, from one to the front alone. The command has had
// the first kind already, and many programs take a second Ctrl-C as an order to skip their clean-up. Go does not say
// who sent a signal, so an idle shell waits in the group and prints the number of each that it gets.
// Without a shell, every signal is passed on.
type witness struct {
	shell *witnessShell // nil if none could be started
	seen  sightings
}

// sightings say when each signal last went to the group.
type sightings map[syscall.Signal]time.Time

// startWitness returns when the shell has set its traps.
func startWitness() *witness {
	w := &witness{shell: startWitnessShell(), seen: sightings{}}
	w.catchUp()
	return w
}

// claim reports whether a signal that the front just got went to the group. A sighting counts once.
func (w *witness) claim(s syscall.Signal) bool {
	w.catchUp()
	_, seen := w.seen[s]
	delete(w.seen, s)
	return seen
}

// unclaimed returns the signals to the group that the front has yet to notice.
func (w *witness) unclaimed() sightings {
	w.catchUp()
	return w.seen
}

func (w *witness) catchUp() {
	if w.shell == nil {
		return
	}
	news, answered := w.shell.ask()
	if !answered {
		w.dismiss()
		w.shell = startWitnessShell()
	}
	maps.Copy(w.seen, news)
	maps.DeleteFunc(w.seen, func(_ syscall.Signal, at time.Time) bool { return time.Since(at) > maxWitnessDelay })
}

func (w *witness) dismiss() {
	if w.shell != nil {
		_ = w.shell.Process.Kill()
		_ = w.shell.Wait()
	}
}

// witnessLoop answers each line of input with 0. A shell runs its pending traps before its next command, so every
// signal sent before a question is printed before the answer. A read fails at a trap too, and not only at the end.
const witnessLoop = `while trapped=; if read _; then echo 0; else [ "$trapped" ]; fi; do :; done`

type witnessShell struct {
	*exec.Cmd
	questions io.Writer
	answers   chan sightings // closed when the shell has gone
}

func startWitnessShell() *witnessShell {
	var traps strings.Builder
	for _, s := range passedSignals {
		fmt.Fprintf(&traps, "trap 'trapped=1; echo %[1]d' %[1]d;", s)
	}
	cmd := exec.Command("/bin/sh", "-c", traps.String()+witnessLoop, "signal-witness")
	cmd.Env = []string{}
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if inputErr != nil || outputErr != nil || cmd.Start() != nil {
		return nil
	}
	shell := &witnessShell{cmd, input, make(chan sightings, 1)}
	go shell.listen(output)
	return shell
}

func (s *witnessShell) listen(output io.Reader) {
	defer close(s.answers)
	news := sightings{}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if number, _ := strconv.Atoi(lines.Text()); number != 0 {
			news[syscall.Signal(number)] = time.Now()
		} else {
			s.answers <- news
			news = sightings{}
		}
	}
}

// ask returns what the shell saw since it was last asked.
func (s *witnessShell) ask() (news sightings, answered bool) {
	_ = s.Process.Signal(syscall.SIGCONT) // it stops with the job, and the front may have been resumed alone
	_, _ = io.WriteString(s.questions, "\n")
	select {
	case news, answered = <-s.answers:
	case <-time.After(maxWitnessDelay):
	}
	return news, answered
}
