package guardian

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

var (
	// endingSignals ask a command to end.
	endingSignals = []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}
	// passedSignals are passed on to the command.
	passedSignals = slices.Concat(endingSignals, []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM})
)

// catch delivers signals on a channel. It leaves out those that this process was started to ignore, as by nohup,
// so that the command ignores them too.
func catch(signals ...syscall.Signal) chan os.Signal {
	caught := make(chan os.Signal, len(signals))
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	return caught
}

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
