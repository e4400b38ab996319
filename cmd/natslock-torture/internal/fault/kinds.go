// Package fault breaks the rig in every way that it knows, and mends it again.
package fault

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/natslock/natslock/cmd/natslock-torture/internal/history"
	"github.com/natslock/natslock/cmd/natslock-torture/internal/rig"
	"github.com/natslock/natslock/kvlock/natstest"
)

// Kind is one way to break one part of the system.
type Kind struct {
	Name    string
	victim  victim
	harm    harm
	longest time.Duration // it lasts for a third of this or more
}

type victim int

const (
	leader victim = iota
	follower
	anyServer
	allServers
	sidecar
	client
)

// part groups the victims of which only one may suffer at a time.
func (v victim) part() victim {
	if v <= allServers {
		return allServers
	}
	return v
}

type harm struct {
	effect  history.Effect
	inflict func(*rig.Member, *rand.Rand) (mend func())
}

// The faults of a leader outlast an election more often than not; those of the others outlast most leases.
var kinds = []Kind{
	{"kill-leader", leader, harm{history.Dies, kill}, 10 * time.Second},
	{"pause-leader", leader, harm{history.Freezes, pause}, 12 * time.Second},
	{"cut-leader", leader, harm{history.CutOff, cut}, 12 * time.Second},
	{"kill-follower", follower, harm{history.Dies, kill}, 3 * time.Second},
	{"pause-follower", follower, harm{history.Freezes, pause}, 4 * time.Second},
	{"one-way-routes", anyServer, harm{history.CutOff, oneWay}, 8 * time.Second},
	{"slow-routes", anyServer, harm{history.CutOff, slow}, 4 * time.Second},
	{"restart-cluster", allServers, harm{history.Dies, kill}, 2 * time.Second},
	{"kill-sidecar", sidecar, harm{history.Dies, kill}, 4 * time.Second},
	{"stop-sidecar", sidecar, harm{history.Dies, stop}, 2 * time.Second},
	{"pause-sidecar", sidecar, harm{history.Freezes, pause}, 6 * time.Second},
	{"cut-sidecar", sidecar, harm{history.CutOff, cut}, 7 * time.Second},
	{"one-way-sidecar", sidecar, harm{history.CutOff, oneWay}, 7 * time.Second},
	{"slow-sidecar", sidecar, harm{history.CutOff, slow}, 4 * time.Second},
	{"kill-client", client, harm{history.Dies, kill}, 2 * time.Second},
	{"pause-client", client, harm{history.Freezes, pause}, 3 * time.Second},
}

// Names returns the name of every kind.
func Names() []string { return NamesOf(kinds) }

// NamesOf returns the names of some kinds.
func NamesOf(kinds []Kind) (names []string) {
	for _, kind := range kinds {
		names = append(names, kind.Name)
	}
	return names
}

// Named returns the kinds with these names, in the order of [Names].
func Named(names []string) ([]Kind, error) {
	names = slices.Clone(names)
	for i := range names {
		if names[i] = strings.TrimSpace(names[i]); !slices.Contains(Names(), names[i]) {
			return nil, fmt.Errorf("there is no fault %q; choose from %s", names[i], strings.Join(Names(), ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(kinds), func(k Kind) bool { return !slices.Contains(names, k.Name) }), nil
}

func kill(m *rig.Member, _ *rand.Rand) func() {
	m.Kill()
	return m.Start
}

func stop(m *rig.Member, _ *rand.Rand) func() {
	m.Stop()
	return m.Start
}

func pause(m *rig.Member, _ *rand.Rand) func() {
	m.Pause()
	return m.Resume
}

func cut(m *rig.Member, random *rand.Rand) func() {
	each(linksOf(m), (*natstest.Link).Cut)
	return healOrReset(m, random)
}

// oneWay makes m deaf, so that its writes land unacknowledged, or mute, so that they land late.
func oneWay(m *rig.Member, random *rand.Rand) func() {
	silenceTarget, silenceDialer := m.Dials, m.Accepts
	if random.IntN(2) == 0 {
		silenceTarget, silenceDialer = silenceDialer, silenceTarget
	}
	each(silenceTarget, (*natstest.Link).CutFromTarget)
	each(silenceDialer, (*natstest.Link).CutToTarget)
	return healOrReset(m, random)
}

func slow(m *rig.Member, random *rand.Rand) func() {
	delay := 2 * time.Millisecond << random.IntN(9) // up to about half a second
	each(linksOf(m), func(link *natstest.Link) { link.Slow(delay) })
	return func() { each(linksOf(m), (*natstest.Link).Heal) }
}

// healOrReset delivers what a cut held back, or one time in three loses it along with the connections.
func healOrReset(m *rig.Member, random *rand.Rand) func() {
	reset := random.IntN(3) == 0
	return func() {
		if reset {
			each(linksOf(m), (*natstest.Link).Drop)
		}
		each(linksOf(m), (*natstest.Link).Heal)
	}
}

func linksOf(m *rig.Member) []*natstest.Link { return slices.Concat(m.Dials, m.Accepts) }

func each(links []*natstest.Link, do func(*natstest.Link)) {
	for _, link := range links {
		do(link)
	}
}
