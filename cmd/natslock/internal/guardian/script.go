package guardian

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxShebangBytes is as much of a script's first line as Linux reads.
const maxShebangBytes = 256

// shells take a carriage return after an option as another option, and exit. Perl and Python ignore it.
var shells = []string{"sh", "ash", "bash", "dash", "ksh", "zsh"}

// checkInterpreter returns an error for a script whose #! line cannot work. Starting the script would not tell:
// the kernel reports a missing interpreter as if the script were missing, and with `#!/usr/bin/env NAME` the start
// succeeds, which uses up a minimum hold.
func checkInterpreter(script string) error {
	words := shebang(script)
	if len(words) == 0 {
		return nil
	}
	interpreter := words[0]
	_, err := os.Stat(interpreter)
	missing := errors.Is(err, fs.ErrNotExist)
	if !missing && filepath.Base(interpreter) == "env" && len(words) == 2 && isProgramName(words[1]) {
		interpreter = words[1]
		_, err = lookPath(interpreter)
		missing = err != nil
	}
	crlf := strings.HasSuffix(words[len(words)-1], "\r")
	switch {
	case crlf && (missing || slices.Contains(shells, filepath.Base(interpreter))):
		return &missingError{"it has Windows line ends (CRLF), which break its #! line", "Convert it to LF, for example with dos2unix."}
	case missing:
		return &missingError{fmt.Sprintf("the interpreter %q in its #! line was not found", interpreter), "Install it, or correct that line."}
	default:
		return nil
	}
}

// isProgramName tells a program from env's options and assignments.
func isProgramName(word string) bool {
	return !strings.HasPrefix(word, "-") && !strings.Contains(word, "=")
}

// shebang returns the words of a file's #! line. It returns none if there is no such line, or it cannot be read.
func shebang(path string) []string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // opening a FIFO would block
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	head := make([]byte, maxShebangBytes)
	n, _ := file.Read(head)
	line, _, complete := strings.Cut(string(head[:n]), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	if !isScript || !complete {
		return nil
	}
	return strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
}
