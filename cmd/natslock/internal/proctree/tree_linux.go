package proctree

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const adoptsOrphans = true

// Field indexes in /proc/PID/stat, counted from the field after the name.
const (
	parentField  = 1
	startedField = 19
)

// adoptOrphans fails where /proc is missing or belongs to another pid namespace: its pids would name unrelated processes.
func adoptOrphans() error {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not show this process; mount the proc file system of this pid namespace")
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("this kernel or emulator cannot track a command's descendants: PR_SET_CHILD_SUBREAPER: %w", err)
	}
	return nil
}

func mayHaveChildren() bool {
	err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return !errors.Is(err, unix.ECHILD)
}

func listProcesses() (all []entry, err error) {
	files, err := os.ReadDir("/proc")
	for _, file := range files {
		if pid, notAPID := strconv.Atoi(file.Name()); notAPID == nil {
			if e, gone := readProcess(pid); gone == nil {
				all = append(all, e)
			}
		}
	}
	return all, err
}

func readProcess(pid int) (entry, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return entry{}, err
	}
	// The name may hold spaces and brackets of its own.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startedField {
		return entry{}, os.ErrProcessDone
	}
	parent, parentErr := strconv.Atoi(fields[parentField])
	started, startedErr := strconv.ParseUint(fields[startedField], 10, 64)
	return entry{process{pid, started}, parent}, errors.Join(parentErr, startedErr)
}
