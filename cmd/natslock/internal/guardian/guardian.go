package guardian

import (
	"context"
	"errors"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Interrupt is the error of a wait that a signal ended.
type Interrupt syscall.Signal

func (i Interrupt) Error() string { return "ended by " + unix.SignalName(syscall.Signal(i)) }

// ExitCode returns the code that a shell gives a process which the signal ended.
func (i Interrupt) ExitCode() int { return 128 + int(i) }

// Interruptible returns a context that an ending signal cancels, with an [Interrupt] as the cause.
// It is for commands that wait without a guardian.
func Interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := catch(endingSignals...)
	go func() { cancel(Interrupt((<-signals).(syscall.Signal))) }()
	return ctx
}

// Guardian is this process in the role that [Delegate] started it for.
type Guardian struct {
	Args     []string // as given to Delegate
	FrontPID int

	link    link[report, order]
	signals chan os.Signal // those that reach this process itself
}

// Attach returns nil unless [Delegate] started this process.
func Attach() (*Guardian, error) {
	if len(os.Args) != 2 || os.Args[0] != processName {
		return nil, nil
	}
	fd, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(fd)
	showName()
	catch(syscall.SIGPIPE) // or a message to a closed standard error would be the guardian's end
	g := &Guardian{
		FrontPID: os.Getppid(),
		link:     newLink[report, order](os.NewFile(uintptr(fd), "front")),
		signals:  catch(passedSignals...),
	}
	first, alive := <-g.link.received
	if !alive {
		return nil, errors.New("natslock run has gone")
	}
	g.Args = first.Args
	return g, nil
}

// Wait calls acquire with a context that ends at a signal or the front's death. It then returns an [Interrupt],
// whatever acquire returns.
func (g *Guardian) Wait(acquire func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	acquired := make(chan error, 1)
	go func() { acquired <- acquire(ctx) }()

	interrupt := syscall.SIGKILL
	select {
	case err := <-acquired:
		return err
	case caught := <-g.signals:
		interrupt = caught.(syscall.Signal)
	case o, alive := <-g.link.received:
		if alive {
			interrupt = o.Signal
		}
	}
	cancel()
	<-acquired
	return Interrupt(interrupt)
}
