// Package guardian runs a command so that it never outlives its lock.
//
// `natslock run` is two processes. The front is the one that the user started; it stays in the shell's job and only
// passes on signals ([Delegate]). The guardian is its child; it holds the lock, is the parent of the command and
// of the command's orphans, and leaves the job, so that whatever stops or kills the job leaves it running
// ([Attach]). Each ends the command's processes when the other dies.
package guardian

import (
	"encoding/gob"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// processName has no "natslock" in it, so that killing natslock by name spares the guardian.
const processName = "lock-guardian"

var (
	// endingSignals ask a command to end.
	endingSignals = []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}
	passedSignals = slices.Concat(endingSignals, []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM})
)

// catch delivers signals on a channel, but for those that this process was told to ignore, as by nohup:
// the command must inherit that.
func catch(signals ...syscall.Signal) chan os.Signal {
	caught := make(chan os.Signal, len(signals))
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	return caught
}

// order goes from the front to the guardian.
type order struct {
	Args []string // in the first order; on the guardian's command line they would make it a target of pkill -f

	Signal  syscall.Signal
	ToGroup bool // the signal went to the front's whole process group
	Last    bool // answers commandEnded: no earlier signal is still on its way
}

// report goes from the guardian to the front.
type report int

const (
	commandStarting report = iota + 1 // from here on, the front ends the tree if the guardian dies
	commandEnded
	treeSettled // what still runs is meant to
)

// link is one end of the socket between the two processes. It sends S and receives R.
type link[S, R any] struct {
	encoder  *gob.Encoder
	received <-chan R // closed when the other process has gone
}

func newLink[S, R any](socket *os.File) link[S, R] {
	received := make(chan R)
	go func() {
		defer close(received)
		for decoder := gob.NewDecoder(socket); ; {
			var message R
			if decoder.Decode(&message) != nil {
				return
			}
			received <- message
		}
	}()
	return link[S, R]{gob.NewEncoder(socket), received}
}

// send ignores a failure, since received tells of the other's death.
func (l link[S, R]) send(message S) { _ = l.encoder.Encode(message) }
