package sidecar_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/natslock/natslock/test/natstest"
	"github.com/natslock/natslock/test/reference"
	kit "github.com/natslock/natslock/test/testkit"
)

var (
	family    = regexp.MustCompile(`# HELP (natslock_\w+) (.*)\n# TYPE \w+ (\w+)\n(.*)`)
	labelName = regexp.MustCompile(`(\w+)="`)
)

// The page of metrics shows what a running sidecar serves, but for those of the process, which differ between systems.
func TestReferenceIsCurrent(t *testing.T) {
	t.Parallel()
	settings := kit.Must(reference.Fields("env", "sidecar.Config", "sidecar.variables", "internal/connect.Settings"))
	for _, setting := range settings {
		if setting.Text == "" {
			t.Errorf("the field for NATSLOCK_%s needs a comment, for the reference", setting.Name)
		}
	}
	reference.WantPage(t, "settings", settings)

	address, page := start(t).HTTPAddr(), ""
	natstest.WaitFor(t, "the first tally", func() bool {
		_, page = kit.Get(address, "/metrics")
		return strings.Contains(page, "natslock_locks_held")
	})
	type metric struct {
		Name, Help, Type string
		Labels           []string
	}
	var metrics []metric
	for _, found := range family.FindAllStringSubmatch(page, -1) {
		m := metric{Name: found[1], Help: found[2], Type: found[3]}
		for _, label := range labelName.FindAllStringSubmatch(found[4], -1) {
			if label[1] != "bucket" && label[1] != "le" {
				m.Labels = append(m.Labels, label[1])
			}
		}
		if !strings.HasPrefix(m.Name, "natslock_process_") {
			metrics = append(metrics, m)
		}
	}
	reference.WantPage(t, "metrics", metrics)
}
