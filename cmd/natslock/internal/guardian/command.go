package guardian

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// The codes with which a shell reports a command that did not start.
const (
	codeCannotRun = 126
	codeNotFound  = 127
)

// defaultPath is where execvp(3) looks for a command when there is no PATH.
const defaultPath = "/bin:/usr/bin"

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

// Advice says what the user can do about it.
func (e *StartError) Advice() string {
	if missing, ok := errors.AsType[*missingError](e.cause); ok {
		return missing.advice
	}
	if e.notFound() {
		return "Check its name and PATH. For a pipeline or a shell's built-in: -- sh -c '...'"
	}
	return "Check that it is a program or script, and executable: chmod +x."
}

// missingError says what is missing, where a bare "not found" would point at the wrong thing.
type missingError struct{ message, advice string }

func (e *missingError) Error() string { return e.message }

// notFound reports whether the command does not exist, as opposed to being no program that this user may run.
func (e *StartError) notFound() bool {
	return errors.Is(e.cause, exec.ErrNotFound) || errors.Is(e.cause, fs.ErrNotExist) || errors.As(e.cause, new(*missingError))
}

// ExitCode returns the code that a shell would give.
func (e *StartError) ExitCode() int {
	if e.notFound() {
		return codeNotFound
	}
	return codeCannotRun
}

// Find returns the path of a command as a shell would find it. It returns a [StartError] if there is none, or if it
// is a script whose interpreter cannot start.
func Find(name string) (string, error) {
	path, err := lookPath(name)
	if err == nil {
		err = checkInterpreter(path)
	}
	if err != nil {
		return "", &StartError{name, err}
	}
	return path, nil
}

func lookPath(name string) (string, error) {
	if os.Getenv("PATH") != "" || strings.Contains(name, "/") {
		path, err := exec.LookPath(name)
		if errors.Is(err, exec.ErrDot) { // the user put the directory in PATH
			return path, nil
		}
		return path, err
	}
	for _, dir := range filepath.SplitList(defaultPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", &missingError{"PATH is not set, and it is not in " + defaultPath, "Set PATH, or give the command's full path."}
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
	if errors.Is(err, fs.ErrNotExist) { // Find has just seen the file itself
		err = &missingError{"the loader or interpreter that it needs does not exist", "Check that it was built for this system and its C library."}
	}
	if err != nil {
		return nil, &StartError{argv[0], err}
	}
	return process, nil
}
