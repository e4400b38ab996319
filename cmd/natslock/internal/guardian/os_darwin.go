package guardian

import (
	"os"
	"syscall"
)

func ownProgram() (string, error) { return os.Executable() }

func showName() {}

func dieWithParent() *syscall.SysProcAttr { return nil }
