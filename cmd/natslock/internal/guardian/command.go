package guardian

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// The codes with which a shell reports a command that did not start.
const (
	codeCannotRun = 126
	codeNotFound  = 127
)

// StartError says why a command did not start.
type StartError struct {
	name  string
	cause error
}

func (e *StartError) Error() string {
	cause := e.cause
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	return fmt.Sprintf("cannot run %q: %v", e.name, cause)
}

// NotFound reports whether the command does not exist, as opposed to being no program that this user may run.
func (e *StartError) NotFound() bool {
	return errors.Is(e.cause, exec.ErrNotFound) || errors.Is(e.cause, fs.ErrNotExist)
}

// ExitCode returns the code that a shell would give.
func (e *StartError) ExitCode() int {
	if e.NotFound() {
		return codeNotFound
	}
	return codeCannotRun
}

// Find returns the path of a command as a shell would find it, or a [StartError].
func Find(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) { // the user put the directory in PATH
		return "", &StartError{name, err}
	}
	return path, nil
}

// start starts a command in this process's group, with its descriptors.
func start(argv, env []string) (*os.Process, error) {
	path, err := Find(argv[0])
	if err != nil {
		return nil, err
	}
	attr := &os.ProcAttr{Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: dieWithParent()}
	process, err := os.StartProcess(path, argv, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		process, err = os.StartProcess("/bin/sh", append([]string{"sh", "--", path}, argv[1:]...), attr)
	}
	if err != nil {
		return nil, &StartError{argv[0], err}
	}
	return process, nil
}
