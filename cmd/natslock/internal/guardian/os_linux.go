package guardian

import (
	"os"
	"syscall"
)

// ownProgram also works when an upgrade has just replaced the file.
func ownProgram() (string, error) { return "/proc/self/exe", nil }

// showName replaces "exe" in ps and top.
func showName() { _ = os.WriteFile("/proc/self/comm", []byte(processName), 0) }

// dieWithParent has the kernel kill the command if the launcher and the guardian are killed together.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
