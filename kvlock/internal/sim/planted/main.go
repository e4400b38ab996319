// Command planted shows that the tests can fail. It builds them with one bug at a time, through
// go build -overlay, and fails unless each bug is caught. It changes no file of the project.
//
//	go run ./kvlock/internal/sim/planted [-only REGEXP] [-seeds N]
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	module     = "github.com/natslock/natslock"
	simPackage = "kvlock/internal/sim"
)

var (
	only  = flag.String("only", "", "plant only the bugs whose names match this regular expression")
	seeds = flag.String("seeds", "5000", "how many seeds may be needed to catch a bug")

	failure = regexp.MustCompile(`seed (\d+): ([a-z -]+):`)
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "planted:", err)
		os.Exit(1)
	}
}

func run() error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "planted")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	b, err := newBuilder(scratch)
	if err != nil {
		return err
	}
	trials := slices.DeleteFunc(b.trials(), func(t trial) bool { return !wanted.MatchString(t.name) })
	if missed := runAll(trials); missed > 0 || len(trials) == 0 {
		return fmt.Errorf("only %d of %d bugs were caught", len(trials)-missed, len(trials))
	}
	fmt.Printf("All %d bugs were caught.\n", len(trials))
	return nil
}

// trial plants one bug, and returns what caught it.
type trial struct {
	name string
	try  func() (string, error)
}

func (b *builder) trials() (all []trial) {
	simulate := func(bugs []bug, flags ...string) {
		for _, planted := range bugs {
			all = append(all, trial{planted.name, func() (string, error) { return b.simulate(planted, flags...) }})
		}
	}
	simulate(coreBugs)
	simulate(ticketBugs, "-step", "10")
	simulate(schedulingBugs, "-from", "2", "-step", "10")
	for _, planted := range outerBugs {
		all = append(all, trial{planted.name, func() (string, error) { return b.test(planted) }})
	}
	return all
}

// runAll runs one trial for each processor at a time, and returns how many bugs were missed.
func runAll(trials []trial) int {
	var missed atomic.Int32
	var running sync.WaitGroup
	processors := make(chan struct{}, runtime.GOMAXPROCS(0))
	for _, t := range trials {
		processors <- struct{}{}
		running.Go(func() {
			defer func() { <-processors }()
			verdict, err := t.try()
			if err != nil {
				missed.Add(1)
				verdict = "FAILED: " + err.Error()
			}
			fmt.Printf("%-62s %s\n", t.name, verdict)
		})
	}
	running.Wait()
	return int(missed.Load())
}

// builder makes test binaries, with or without a bug.
type builder struct {
	root    string // of the module
	scratch string
	clean   string // the simulation with no bug
}

func newBuilder(scratch string) (*builder, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return nil, fmt.Errorf("run this inside the natslock module: %w", err)
	}
	b := &builder{root: strings.TrimSpace(string(root)), scratch: scratch, clean: filepath.Join(scratch, "clean")}
	return b, build(b.clean, simPackage)
}

// simulate returns which check caught a bug, and with which seed.
func (b *builder) simulate(planted bug, flags ...string) (string, error) {
	planted.file = "kvlock/internal/" + planted.file
	buggy, err := b.buildWith(planted, simPackage)
	if err != nil {
		return "", err
	}
	output, _ := b.run(buggy, simPackage, "TestSeeds", slices.Concat(flags, []string{"-seeds", *seeds})...)
	found := failure.FindStringSubmatch(string(output))
	if found == nil || found[2] == "panic" {
		return "", fmt.Errorf("no check caught it: %.300s", output)
	}
	seed, check := found[1], found[2]
	if _, err := b.run(b.clean, simPackage, "TestSeeds", "-seed", seed); err != nil {
		return "", fmt.Errorf("seed %s also fails without the bug", seed)
	}
	return fmt.Sprintf("caught by %q, seed %s", check, seed), nil
}

// test expects a bug's test to fail. go test ./... shows that it passes without the bug.
func (b *builder) test(planted outerBug) (string, error) {
	buggy, err := b.buildWith(planted.bug, planted.pkg)
	if err != nil {
		return "", err
	}
	if output, _ := b.run(buggy, planted.pkg, planted.test); !strings.Contains(string(output), "--- FAIL: "+planted.test) {
		return "", fmt.Errorf("%s did not catch it: %.300s", planted.test, output)
	}
	return "caught by " + planted.test, nil
}

// buildWith builds a package's tests with a changed copy of one file in that file's place.
func (b *builder) buildWith(planted bug, pkg string) (binary string, err error) {
	original := filepath.Join(b.root, planted.file)
	text, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(text), planted.right); n != 1 {
		return "", fmt.Errorf("%s has %q %d times, not once: bring bugs.go up to date", planted.file, planted.right, n)
	}
	dir, err := os.MkdirTemp(b.scratch, "")
	if err != nil {
		return "", err
	}
	changed, overlay := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	binary = filepath.Join(dir, "buggy")
	return binary, errors.Join(err,
		os.WriteFile(changed, []byte(strings.Replace(string(text), planted.right, planted.wrong, 1)), 0o600),
		os.WriteFile(overlay, mapping, 0o600),
		build(binary, pkg, "-overlay", overlay))
}

func build(binary, pkg string, flags ...string) error {
	args := append([]string{"test", "-c", "-vet=off", "-ldflags=-s -w", "-o", binary}, flags...)
	if output, err := exec.Command("go", append(args, module+"/"+pkg)...).CombinedOutput(); err != nil {
		return fmt.Errorf("it does not build: %s", output)
	}
	return nil
}

func (b *builder) run(binary, pkg, test string, flags ...string) ([]byte, error) {
	command := exec.Command(binary, append([]string{"-test.run=^" + test + "$", "-test.timeout=10m"}, flags...)...)
	command.Dir = filepath.Join(b.root, pkg)
	return command.CombinedOutput()
}
