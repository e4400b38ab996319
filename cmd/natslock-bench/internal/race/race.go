package race

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/natslock/natslock/cmd/natslock-bench/internal/system"
)

// Plan says what to measure.
type Plan struct {
	Systems []system.Name
	Nodes   []int
	Loads   []Load
	Rounds  int
	Turn    time.Duration // the measured time of one load on one system

	Start    func(ctx context.Context, name system.Name, nodes int) (system.Cluster, error)
	Progress io.Writer
}

// Heat is one load on one number of nodes.
type Heat struct {
	Load    Load
	Nodes   int
	Systems []system.Name // in the order of the plan
	Samples map[system.Name][]Sample
}

// Result returns how a system did, if it ran.
func (h *Heat) Result(name system.Name) (result Result, ran bool) {
	if len(h.Samples[name]) == 0 {
		return Result{}, false
	}
	return sumUp(h.Samples[name]), true
}

// Heats returns what would run.
func (p Plan) Heats() (heats []*Heat) {
	for _, nodes := range p.Nodes {
		for _, load := range p.Loads {
			if load.Targets[nodes] > 0 {
				heats = append(heats, &Heat{Load: load, Nodes: nodes, Systems: p.Systems, Samples: map[system.Name][]Sample{}})
			}
		}
	}
	return heats
}

// Run gives each system a turn in each round, so that a change in the machine's speed falls on all of them.
// Only one cluster runs at a time, and each is new. After an error it returns what was measured before.
func (p Plan) Run(ctx context.Context) ([]*Heat, error) {
	heats := p.Heats()
	for round := range p.Rounds {
		for _, nodes := range p.Nodes {
			due := slices.DeleteFunc(slices.Clone(heats), func(h *Heat) bool { return h.Nodes != nodes })
			for i := 0; i < len(p.Systems) && len(due) > 0; i++ {
				name := p.Systems[(round+i)%len(p.Systems)]
				if err := p.takeTurn(ctx, round, name, due); err != nil {
					return heats, fmt.Errorf("%s on %s: %w", name, CountNodes(nodes), err)
				}
			}
		}
	}
	return heats, nil
}

func (p Plan) takeTurn(ctx context.Context, round int, name system.Name, heats []*Heat) error {
	cluster, err := p.Start(ctx, name, heats[0].Nodes)
	if err != nil {
		return err
	}
	defer cluster.Close()
	for _, h := range heats {
		sample, err := measure(ctx, cluster, h.Nodes, h.Load, p.Turn)
		if err != nil {
			return fmt.Errorf("%s: %w", h.Load.Title, err)
		}
		h.Samples[name] = append(h.Samples[name], sample)
		fmt.Fprintf(p.Progress, "round %d of %d  %-7s  %-13s  %-6s %6.0f cycles/s\n",
			round+1, p.Rounds, CountNodes(h.Nodes), name, h.Load.Name, sample.Rate)
	}
	return nil
}

// CountNodes returns a number of nodes in words.
func CountNodes(nodes int) string {
	if nodes == 1 {
		return "1 node"
	}
	return fmt.Sprintf("%d nodes", nodes)
}
