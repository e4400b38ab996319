package guardian

import (
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// maxWitnessDelay bounds the wait for a witness, and the age of what it saw.
const maxWitnessDelay = 2 * time.Second

// witness tells a signal to the whole process group, such as Ctrl-C, from one to the front alone. The command has had
// the first kind already, and many programs take a second Ctrl-C as an order to skip their clean-up. Go does not say
// who sent a signal, so an idle shell waits in the group and exits with the number of any that it gets.
// Without a shell, every signal is passed on.
type witness struct {
	shell *exec.Cmd
	input io.Closer
	ended chan time.Time
}

func startWitness() *witness {
	var script strings.Builder
	for _, s := range passedSignals {
		fmt.Fprintf(&script, "trap 'exit %[1]d' %[1]d;", s)
	}
	shell := exec.Command("/bin/sh", "-c", script.String()+"read _; exit 0", "signal-witness")
	shell.Env = []string{}
	input, err := shell.StdinPipe()
	if err != nil || shell.Start() != nil {
		return &witness{}
	}
	w := &witness{shell, input, make(chan time.Time, 1)}
	go func() {
		_ = shell.Wait()
		w.ended <- time.Now()
	}()
	return w
}

// dismiss ends the witness, and returns the signal that it has just seen, or 0.
func (w *witness) dismiss() syscall.Signal {
	shell := w.shell
	if shell == nil {
		return 0
	}
	w.shell = nil
	_ = w.input.Close()
	stuck := time.AfterFunc(maxWitnessDelay, func() { _ = shell.Process.Kill() })
	ended := <-w.ended
	if !stuck.Stop() || time.Since(ended) > maxWitnessDelay {
		return 0
	}
	status := shell.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() { // before its traps were set
		return status.Signal()
	}
	return syscall.Signal(status.ExitStatus())
}
