package guardian

import (
	"context"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/natslock/natslock/cmd/natslock/internal/proctree"
)

// maxFrontDelay bounds the wait for a front that is stopped.
const maxFrontDelay = time.Second

// Lock is what a command runs under.
type Lock interface {
	// Context ends when the lock is taken away, or [Schedule.Warning] before Deadline.
	Context() context.Context
	// Err returns the cause of that end, also before a timer has fired.
	Err() error
	// Deadline returns when the lease ends unless it is renewed.
	Deadline() time.Time
}

// Job is a command to run under a lock.
type Job struct {
	Argv     []string
	Env      []string
	Lock     Lock
	Schedule Schedule
}

// Outcome is how a command ended.
type Outcome struct {
	Code int   // the command's, as a shell would give it
	Lost error // why the command was ended for the lock's sake, if it was

	FrontDied bool // the command was ended since `natslock run` was killed
}

// Run runs the job. Unless the command ends by itself, it returns only when the command's descendants have gone too,
// or with [ErrSurvivors]. It writes nothing, since a write to the terminal can block.
func (g *Guardian) Run(job Job) (Outcome, error) {
	tree, err := proctree.Adopt()
	if err != nil {
		return Outcome{}, err
	}
	g.link.send(commandStarting)
	defer g.link.send(treeSettled)
	r := &running{Guardian: g, job: job, group: syscall.Getpgrp(), ended: make(chan syscall.WaitStatus, 1)}
	if err := r.start(); err != nil {
		return Outcome{}, err
	}
	byItself := r.supervise()
	lost := job.Lock.Err()
	if !byItself || lost != nil {
		if err := job.Schedule.end(tree, job.Lock); err != nil {
			return Outcome{Lost: lost}, err
		}
	}
	return Outcome{exitCode(<-r.ended), lost, r.frontDied}, nil
}

type running struct {
	*Guardian
	job     Job
	group   int // the process group of the shell's job
	command *os.Process
	ended   chan syscall.WaitStatus // holds the command's status once it has ended

	direct     directSignals
	askedToEnd bool
	frontDied  bool
}

func (r *running) start() (err error) {
	runtime.LockOSThread() // the command gets its parent's death signal when this thread ends
	catch(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	if r.command, err = start(r.job.Argv, r.job.Env); err != nil {
		return err
	}
	// A new group would also be out of the job's reach, but would keep the job from counting as orphaned,
	// and Ctrl-Z would then stop a command that no shell can resume. It cannot fail: the front leads the group.
	_, _ = syscall.Setsid()
	for len(r.signals) > 0 { // these may have come just before the command was there to get them
		r.obey(order{Signal: (<-r.signals).(syscall.Signal)})
	}
	go proctree.Reap(r.changed)
	return nil
}

// changed stops and continues the front with the command, so that the shell sees a command that suspends only itself.
func (r *running) changed(pid int, status syscall.WaitStatus) {
	switch {
	case pid != r.command.Pid:
	case status.Exited() || status.Signaled():
		select {
		case r.ended <- status:
		default: // a descendant that was given the command's pid again
		}
	case os.Getppid() != r.FrontPID:
	case status.Continued():
		_ = syscall.Kill(r.FrontPID, syscall.SIGCONT)
	case status.StopSignal() == syscall.SIGTSTP:
		_ = syscall.Kill(r.FrontPID, syscall.SIGTSTP)
	}
}

// supervise returns when the command has ended or must, and reports whether it ended by itself.
func (r *running) supervise() (byItself bool) {
	for {
		select {
		case <-r.job.Lock.Context().Done():
			return false
		case o, alive := <-r.link.received:
			if r.frontDied = !alive; r.frontDied {
				return false
			}
			r.direct.noteOrder(o.Signal)
			r.obey(o)
		case caught := <-r.signals:
			r.direct.hold(caught.(syscall.Signal))
		case <-r.direct.due:
			if s, alone := r.direct.release(); alone {
				r.obey(order{Signal: s})
			}
		case status := <-r.ended:
			r.ended <- status
			r.hearOutFront()
			return status.Exited() && !r.askedToEnd && !r.frontDied
		}
	}
}

func (r *running) obey(o order) {
	r.askedToEnd = r.askedToEnd || slices.Contains(endingSignals, o.Signal)
	if group, _ := syscall.Getpgid(r.command.Pid); !o.ToGroup || group != r.group {
		_ = r.command.Signal(o.Signal) // it may just have ended
	}
}

// hearOutFront is needed since a signal to the job can end the command before the front has told of it, or died of it.
func (r *running) hearOutFront() {
	r.link.send(commandEnded)
	for timeout := time.After(maxFrontDelay); ; {
		select {
		case o, alive := <-r.link.received:
			r.frontDied = !alive
			r.askedToEnd = r.askedToEnd || slices.Contains(endingSignals, o.Signal)
			if r.frontDied || o.Last {
				return
			}
		case <-r.job.Lock.Context().Done():
			return
		case <-timeout:
			return
		}
	}
}
