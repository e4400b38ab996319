//go:build ci

package main_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// It needs socat and nats on PATH.
func TestREADMEWithOtherTools(t *testing.T) {
	t.Parallel()
	followREADME(t, blocksOf(t, "console"))
}

func TestREADMELinks(t *testing.T) {
	for _, link := range regexp.MustCompile(`\]\((docs/[^)#]+)`).FindAllStringSubmatch(readFile(t, readme), -1) {
		if _, err := os.Stat(filepath.Join(filepath.Dir(readme), link[1])); err != nil {
			t.Error(err)
		}
	}
}
