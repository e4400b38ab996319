// Command planted shows that the simulation can fail. It builds the simulation with one bug at a time,
// through go build -overlay, and fails unless a check catches each. It changes no file of the project.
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
	"strings"
)

const simPackage = "github.com/natslock/natslock/kvlock/internal/sim"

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
	g, err := newGarden(scratch)
	if err != nil {
		return err
	}
	planted, missed := 0, 0
	for _, b := range bugs {
		if !wanted.MatchString(b.name) {
			continue
		}
		planted++
		verdict, err := g.try(b)
		if err != nil {
			missed, verdict = missed+1, "FAILED: "+err.Error()
		}
		fmt.Printf("%-58s %s\n", b.name, verdict)
	}
	if missed > 0 || planted == 0 {
		return fmt.Errorf("only %d of %d bugs were caught", planted-missed, planted)
	}
	fmt.Printf("All %d bugs were caught.\n", planted)
	return nil
}

// garden is where the bugs are planted.
type garden struct {
	source  string // kvlock/internal
	scratch string
	clean   string // the simulation with no bug
}

func newGarden(scratch string) (*garden, error) {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", simPackage).Output()
	if err != nil {
		return nil, fmt.Errorf("run this inside the natslock module: %w", err)
	}
	g := &garden{source: filepath.Dir(strings.TrimSpace(string(dir))), scratch: scratch, clean: filepath.Join(scratch, "clean")}
	return g, build(g.clean)
}

// try returns which check caught a bug, and with which seed.
func (g *garden) try(b bug) (string, error) {
	overlay, err := g.plant(b)
	if err != nil {
		return "", err
	}
	buggy := filepath.Join(g.scratch, "buggy")
	if err := build(buggy, "-overlay", overlay); err != nil {
		return "", err
	}
	output, _ := simulate(buggy, "-seeds", *seeds)
	found := failure.FindStringSubmatch(string(output))
	if found == nil || found[2] == "panic" {
		return "", fmt.Errorf("no check caught it: %.300s", output)
	}
	seed, check := found[1], found[2]
	if _, err := simulate(g.clean, "-seed", seed); err != nil {
		return "", fmt.Errorf("seed %s also fails without the bug", seed)
	}
	return fmt.Sprintf("caught by %q, seed %s", check, seed), nil
}

// plant writes the changed copy of a file, and returns the overlay that puts it in the file's place.
func (g *garden) plant(b bug) (overlay string, err error) {
	original := filepath.Join(g.source, b.file)
	text, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(text), b.right); n != 1 {
		return "", fmt.Errorf("%s has %q %d times, not once: bring bugs.go up to date", b.file, b.right, n)
	}
	changed, overlay := filepath.Join(g.scratch, "changed.go"), filepath.Join(g.scratch, "overlay.json")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	return overlay, errors.Join(err,
		os.WriteFile(changed, []byte(strings.Replace(string(text), b.right, b.wrong, 1)), 0o600),
		os.WriteFile(overlay, mapping, 0o600))
}

func build(binary string, flags ...string) error {
	args := append([]string{"test", "-c", "-vet=off", "-ldflags=-s -w", "-o", binary}, flags...)
	if output, err := exec.Command("go", append(args, simPackage)...).CombinedOutput(); err != nil {
		return fmt.Errorf("it does not build: %s", output)
	}
	return nil
}

func simulate(binary string, flags ...string) ([]byte, error) {
	return exec.Command(binary, append([]string{"-test.run=^TestSeeds$", "-test.timeout=10m"}, flags...)...).CombinedOutput()
}
