package main_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"testing"
)

// testsAtOnce is above the number of cores, since these tests mostly wait for leases to end.
const testsAtOnce = "12"

// binary is the natslock that the tests drive.
var binary string

func TestMain(m *testing.M) {
	if os.Args[0] == counterProgram {
		os.Exit(exitCodeOf(count(os.Args[1], os.Args[2])))
	}
	if signal.Ignored(syscall.SIGHUP) { // as under nohup; children inherit an ignored signal, but not a caught one
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	_ = flag.Set("test.parallel", testsAtOnce) // a flag on the command line is parsed later, and wins
	os.Exit(buildAndRun(m))
}

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "natslock")
	if err != nil {
		return exitCodeOf(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "natslock")
	build := exec.Command("go", "build", fmt.Sprint("-race=", builtWithRace()), "-buildvcs=false", "-ldflags=-s -w", "-o", binary, ".")
	if output, err := build.CombinedOutput(); err != nil {
		return exitCodeOf(fmt.Errorf("%w: %s", err, output))
	}
	return m.Run()
}

func builtWithRace() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func exitCodeOf(err error) int {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
