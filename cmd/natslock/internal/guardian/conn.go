package guardian

import (
	"encoding/gob"
	"os"
	"syscall"
)

// toGuardian is a message from the launcher. The first has only Args.
type toGuardian struct {
	Args []string // sent here, since on the guardian's own command line they would make it match pkill -f

	Signal  syscall.Signal // a signal that the launcher got
	ToGroup bool           // the signal went to the launcher's whole process group

	Ack bool // answers commandEnded or ping; every earlier signal has been sent
}

// toLauncher is a message from the guardian.
type toLauncher int

const (
	commandStarting toLauncher = iota + 1 // from now on, the launcher kills the command's processes if the guardian dies
	commandEnded                          // the command has exited; its descendants may still need to be ended
	cleanupDone                           // the launcher must leave alone whatever still runs
	ping                                  // only a launcher that is not stopped can answer
)

// conn is one end of the socket between the two processes. It sends S and receives R.
type conn[S, R any] struct {
	encoder  *gob.Encoder
	received <-chan R // closed when the other process has gone
}

func newConn[S, R any](socket *os.File) conn[S, R] {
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
	return conn[S, R]{gob.NewEncoder(socket), received}
}

// send ignores a failure, since received is closed when the other process dies.
func (c conn[S, R]) send(message S) { _ = c.encoder.Encode(message) }
