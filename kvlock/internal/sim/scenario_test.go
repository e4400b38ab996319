package sim

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "write what the scenarios print into their files")

const indent = "    "

func TestScenarios(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("there are no scenarios")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			want := string(must(os.ReadFile(file)))
			got := playScenario(t, want)
			if !*update {
				compareLines(t, file, strings.Split(got, "\n"), strings.Split(want, "\n"))
			} else if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// playScenario returns the script with what each command printed below it.
func playScenario(t *testing.T, script string) string {
	var played strings.Builder
	defer func() {
		if cause := recover(); cause != nil {
			t.Fatalf("%s%v", &played, cause)
		}
	}()
	s := newStage()
	for text := range strings.Lines(script) {
		if strings.HasPrefix(text, indent) {
			continue
		}
		played.WriteString(text)
		switch words := strings.Fields(text); {
		case len(words) == 0 || words[0] == "#":
		case words[0] == "---":
			s = newStage()
		default:
			s.play(words)
			for _, said := range abridge(s.output) {
				played.WriteString(indent + said + "\n")
			}
			s.output = nil
		}
	}
	return played.String()
}

var numbers = regexp.MustCompile(`\d+`)

// abridge keeps the first and the last of many lines that differ only in their numbers.
func abridge(lines []string) (kept []string) {
	for len(lines) > 0 {
		n := 1
		for n < len(lines) && numbers.ReplaceAllString(lines[n], "") == numbers.ReplaceAllString(lines[0], "") {
			n++
		}
		if n > 4 {
			kept = append(kept, lines[0], fmt.Sprintf("(%d more like it)", n-2), lines[n-1])
		} else {
			kept = append(kept, lines[:n]...)
		}
		lines = lines[n:]
	}
	return kept
}

func compareLines(t *testing.T, file string, got, want []string) {
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s:%d:\n got: %s\nwant: %s\nIf that is right, run with -update.", file, i+1, got[i], want[i])
		}
	}
}
