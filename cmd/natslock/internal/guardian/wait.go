package guardian

import (
	"context"
	"errors"
	"syscall"
	"time"
)

// stopDelay is the time that the launcher gets to stop. Both processes get the stop signal together, so a ping sent
// at once might still be answered.
const stopDelay = 250 * time.Millisecond

// ErrSuspended is the error of a wait that ended because the shell's job was stopped, as by Ctrl-Z.
var ErrSuspended = errors.New("the wait was suspended")

// Wait calls acquire, and cancels its context at a signal or when the launcher dies. It then returns an [Interrupt]
// or [ErrSuspended], even if acquire succeeded: the caller must give such a lock back.
func (g *Guardian) Wait(acquire func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	acquired := make(chan error, 1)
	go func() { acquired <- acquire(ctx) }()

	var cause error
	select {
	case err := <-acquired:
		return err
	case <-g.stops:
		cause = ErrSuspended
	case caught := <-g.signals:
		cause = Interrupt(caught.(syscall.Signal))
	case m, alive := <-g.conn.received:
		cause = interruptFrom(m, alive)
	}
	cancel()
	<-acquired
	return cause
}

// AwaitResume returns nil when the job runs again after [ErrSuspended], or an [Interrupt] if it is ended first.
//
// It pings the launcher and does not wait for SIGCONT, which may never come: the kernel does not stop a job that has
// no shell to resume it, or one that ignores the signal.
func (g *Guardian) AwaitResume() error {
	for stopped := time.After(stopDelay); ; {
		select {
		case <-stopped:
			g.conn.send(ping)
		case caught := <-g.signals:
			return Interrupt(caught.(syscall.Signal))
		case m, alive := <-g.conn.received:
			if m.Ack {
				return nil
			}
			return interruptFrom(m, alive)
		}
	}
}

func interruptFrom(m toGuardian, launcherAlive bool) Interrupt {
	if !launcherAlive {
		return Interrupt(syscall.SIGKILL)
	}
	return Interrupt(m.Signal)
}
