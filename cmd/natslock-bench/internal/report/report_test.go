package report_test

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/natslock/natslock/cmd/natslock-bench/internal/race"
	"github.com/natslock/natslock/cmd/natslock-bench/internal/report"
	"github.com/natslock/natslock/cmd/natslock-bench/internal/scale"
	"github.com/natslock/natslock/cmd/natslock-bench/internal/system"
)

func heats() []*race.Heat {
	heats := race.Plan{Systems: system.Names(), Nodes: []int{1, 3}, Loads: race.Loads()[:1]}.Heats()
	for _, h := range heats {
		h.Samples[system.NatslockSocket] = []race.Sample{{Rate: 1000, P50: 1500 * time.Microsecond, Memory: 30e6, Writes: 2, Fairness: 1}}
		h.Samples[system.Etcd] = []race.Sample{{Rate: 700}, {Rate: 800}, {Rate: 850}}
	}
	return heats
}

func TestTables(t *testing.T) {
	var out strings.Builder
	report.WriteRace(&out, heats())
	report.WriteScale(&out, []scale.Figure{{What: "idle", Value: 40.5, Unit: "MB", Limit: 40}, {What: "page", Value: 3, Unit: "ms", Limit: 2000}})
	for _, want := range []string{
		"| 1 node: one client, one key | natslock, socket | 1000 | 1000–1000 | 1.50 ms | 0.00 ms | 0.00 ms | 1.00 | 2.00 | 0.00 ms | 30.0 MB |",
		"|  | etcd | 800 | 700–850 |",
		"| 1 node: one client, one key | 1.25× | 1.4× | **no** |",
		"| 3 nodes: one client, one key | 1.25× | 1.0× | yes |",
		"| idle | 40.5 MB | at most 40 MB | **no** |",
		"| page | 3.00 ms | at most 2000 ms | yes |",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
	if strings.Contains(out.String(), "Redis") {
		t.Errorf("a system that never ran is in\n%s", &out)
	}
}

func TestChartHasBarsToScale(t *testing.T) {
	var out strings.Builder
	if err := report.WriteChart(&out, heats()); err != nil {
		t.Fatal(err)
	}
	type rect struct {
		Width int `xml:"width,attr"`
	}
	var svg struct {
		Bars []rect `xml:"g>g>rect"`
	}
	err := xml.Unmarshal([]byte(out.String()), &svg)
	if want := []rect{{250}, {200}, {250}, {200}}; err != nil || !slices.Equal(svg.Bars, want) {
		t.Errorf("got the bars %v, %v; want %v", svg.Bars, err, want)
	}
}
