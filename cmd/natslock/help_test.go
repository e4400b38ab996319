package main_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

var (
	listedCommand = regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`)
	listedFlag    = regexp.MustCompile(`(?m)^  (?:-\w,|   ) (--[a-z-]+)`)
)

func TestEveryCommandHasAnExampleAndEveryFlagIsInTheReference(t *testing.T) {
	t.Parallel()
	w, reference := newWorld(t), readFile(t, "../../docs/commands.md")
	commands := listedCommand.FindAllStringSubmatch(w.help(), -1)
	if len(commands) < 13 {
		t.Fatalf("the help lists only %q", commands)
	}
	for _, command := range commands {
		name, help := command[1], w.help(command[1])
		if _, examples, _ := strings.Cut(help, "\nExamples:\n"); !strings.Contains(examples, "natslock "+name) {
			t.Errorf("the help of %s has no example", name)
		}
		for _, word := range append(listedFlag.FindAllStringSubmatch(help, -1), []string{"", "`" + name}) {
			if !strings.Contains(reference, word[1]) {
				t.Errorf("docs/commands.md lacks %s, of %s", word[1], name)
			}
		}
	}
}

func (w *world) help(command ...string) string {
	help, err := w.command(binary, append(command, "--help")...).Output()
	check(w, err)
	return string(help)
}

func readFile(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}
