// Package guardian runs a command so that it never outlives its lock.
//
// `natslock run` is two processes:
//
//   - The launcher is the one that the user started. It stays in the shell's job and passes on signals ([Delegate]).
//   - The guardian is the launcher's child ([Attach]). It holds the lock, and is the parent of the command and of the
//     command's orphans. It leaves the shell's job, so it keeps running when the job is stopped or killed.
//
// If either process dies, the other ends the command and its descendants.
package guardian

import (
	"errors"
	"os"
	"strconv"
	"syscall"
)

// processName has no "natslock" in it, so that killing natslock by name spares the guardian.
const processName = "lock-guardian"

// Guardian is the guardian process's view of itself and its launcher.
type Guardian struct {
	Args        []string // as given to Delegate
	LauncherPID int

	conn    conn[toLauncher, toGuardian]
	signals chan os.Signal // those that reach this process itself
	stops   chan os.Signal // those that stop the shell's job, such as Ctrl-Z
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
	catch(syscall.SIGPIPE) // otherwise a write to a closed standard error would kill the guardian
	g := &Guardian{
		LauncherPID: os.Getppid(),
		conn:        newConn[toLauncher, toGuardian](os.NewFile(uintptr(fd), "launcher")),
		signals:     catch(passedSignals...),
		stops:       catch(syscall.SIGTSTP, syscall.SIGTTIN),
	}
	first, alive := <-g.conn.received
	if !alive {
		return nil, errors.New("natslock run has gone")
	}
	g.Args = first.Args
	return g, nil
}
