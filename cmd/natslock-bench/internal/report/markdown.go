// Package report writes the results as Markdown and as an SVG chart.
package report

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/natslock/natslock/cmd/natslock-bench/internal/race"
	"github.com/natslock/natslock/cmd/natslock-bench/internal/scale"
	"github.com/natslock/natslock/cmd/natslock-bench/internal/system"
)

var labels = map[system.Name]string{
	system.NatslockSocket: "natslock, socket", system.NatslockNATS: "natslock, NATS", system.Etcd: "etcd", system.Redis: "Redis (redsync)",
}

// table has a heading as its first row.
type table [][]string

// write writes nothing if there is only the heading.
func (t table) write(out io.Writer) {
	if len(t) == 1 {
		return
	}
	fmt.Fprintf(out, "\n| %s |\n|%s\n", strings.Join(t[0], " | "), strings.Repeat("---|", len(t[0])))
	for _, row := range t[1:] {
		fmt.Fprintf(out, "| %s |\n", strings.Join(row, " | "))
	}
}

// WriteRace writes a table of all figures, and one of the ratios to etcd.
func WriteRace(out io.Writer, heats []*race.Heat) {
	figures := table{{"load", "system", "cycles/s", "range", "p50 wait", "p99 wait", "longest wait", "fairness", "writes a cycle", "CPU a cycle", "memory"}}
	ratios := table{{"load", "natslock on its socket ÷ etcd", "target", "met"}}
	for _, h := range heats {
		figures, ratios = append(figures, figureRows(h)...), append(ratios, ratioRows(h)...)
	}
	figures.write(out)
	ratios.write(out)
}

func title(h *race.Heat) string { return race.CountNodes(h.Nodes) + ": " + h.Load.Title }

func figureRows(h *race.Heat) (rows table) {
	load := title(h)
	for _, name := range h.Systems {
		if r, ran := h.Result(name); ran {
			rows = append(rows, []string{
				load, labels[name], number(r.Rate), number(r.Slowest) + "–" + number(r.Fastest),
				millis(r.P50), millis(r.P99), millis(r.Longest), fmt.Sprintf("%.2f", r.Fairness), fmt.Sprintf("%.2f", r.Writes),
				millis(r.CPU), number(float64(r.Memory)/1e6) + " MB",
			})
			load = ""
		}
	}
	return rows
}

func ratioRows(h *race.Heat) table {
	ours, weRan := h.Result(system.NatslockSocket)
	theirs, theyRan := h.Result(system.Etcd)
	if !weRan || !theyRan {
		return nil
	}
	ratio, target := ours.Rate/theirs.Rate, h.Load.Targets[h.Nodes]
	return table{{title(h), fmt.Sprintf("%.2f×", ratio), fmt.Sprintf("%.1f×", target), verdict(ratio >= target)}}
}

// WriteScale writes a table of figures against their limits.
func WriteScale(out io.Writer, figures []scale.Figure) {
	t := table{{"one embedded sidecar", "measured", "target", "met"}}
	for _, f := range figures {
		target, met := "", ""
		if f.Limit > 0 {
			target, met = fmt.Sprintf("at most %v %s", f.Limit, f.Unit), verdict(f.Value <= f.Limit)
		}
		t = append(t, []string{f.What, number(f.Value) + " " + f.Unit, target, met})
	}
	t.write(out)
}

func verdict(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}

func millis(d time.Duration) string { return number(float64(d)/float64(time.Millisecond)) + " ms" }

// number has two decimals below 10, one below 100, and else none.
func number(x float64) string {
	decimals := 2 - min(2, int(math.Log10(max(1, math.Abs(x)))))
	return strconv.FormatFloat(x, 'f', decimals, 64)
}
