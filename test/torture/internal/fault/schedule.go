package fault

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/natslock/natslock/internal/concurrent"
	"github.com/natslock/natslock/test/torture/internal/history"
	"github.com/natslock/natslock/test/torture/internal/rig"
	"github.com/natslock/natslock/test/torture/internal/workload"
)

const (
	// Queue order and hand-off time are promised only for a healthy system, so each recovery is followed by a pause.
	pauseBetweenRounds = 5 * time.Second
	// A quiet pause is longer, as the requests of the round before must get through first.
	quietPause = 10 * time.Second

	// calmBeforeLastCrash is for keys to end after the servers have compacted the block with their grants, and then to be idle.
	calmBeforeLastCrash = time.Minute

	longestStagger = 1500 * time.Millisecond // between the starts of faults that overlap
)

// Schedule runs rounds of faults. Two kinds of round alternate. One hits the servers, a sidecar and a client at
// once, which finds more bugs. The other has a single fault, so that its recovery can be timed.
type Schedule struct {
	rig      *rig.Rig
	recorder *history.Recorder
	kinds    []Kind
	random   *rand.Rand

	alone, together map[string]int // rounds so far, by kind
	lastCrash       history.Time   // of a server
}

// NewSchedule returns a schedule whose choices follow from seed.
func NewSchedule(r *rig.Rig, recorder *history.Recorder, kinds []Kind, seed uint64) *Schedule {
	return &Schedule{
		rig: r, recorder: recorder, kinds: slices.Clone(kinds), random: rand.New(rand.NewPCG(seed, 0)),
		alone: map[string]int{}, together: map[string]int{},
	}
}

// Run starts rounds until the given time of the run, and returns with every fault healed, unless ctx ends first.
// If it may, it crashes all servers last, so that even a short run shows whether what had ended comes back.
func (s *Schedule) Run(ctx context.Context, until history.Time, announce func(string)) {
	run := func(chosen []Kind) {
		if err := s.round(ctx, chosen, announce); err != nil && ctx.Err() == nil {
			s.rig.Fail(fmt.Errorf("no recovery after every fault was healed: %w", err))
		}
	}
	choose := []func() []Kind{s.chooseOneForEachPart, s.chooseOne}
	for round := 0; s.pause(ctx) && s.recorder.Clock.Now() < until; round++ {
		run(choose[round%len(choose)]())
	}
	i := slices.IndexFunc(s.kinds, func(k Kind) bool { return k.Name == restartCluster })
	if i < 0 {
		return
	}
	concurrent.Sleep(ctx, s.lastCrash+calmBeforeLastCrash-s.recorder.Clock.Now())
	if ctx.Err() == nil {
		run(s.kinds[i : i+1])
	}
}

// pause waits before a round, and reports whether the whole time passed.
func (s *Schedule) pause(ctx context.Context) bool {
	if workload.PauseAt(s.recorder.Clock.Now()) != workload.Quiet {
		return concurrent.Sleep(ctx, pauseBetweenRounds)
	}
	s.rig.Pace.Set(workload.Quiet)
	defer s.rig.Pace.Set(workload.Pause)
	return concurrent.Sleep(ctx, quietPause)
}

func (s *Schedule) chooseOne() []Kind {
	s.sortLeastUsedFirst(s.alone)
	chosen := slices.Clone(s.kinds[:min(1, len(s.kinds))])
	for _, kind := range chosen {
		s.alone[kind.Name]++
	}
	return chosen
}

func (s *Schedule) chooseOneForEachPart() (chosen []Kind) {
	s.sortLeastUsedFirst(s.together)
	for _, kind := range s.kinds {
		if !slices.ContainsFunc(chosen, func(other Kind) bool { return other.target.part() == kind.target.part() }) {
			chosen = append(chosen, kind)
			s.together[kind.Name]++
		}
	}
	return chosen
}

// sortLeastUsedFirst breaks ties at random.
func (s *Schedule) sortLeastUsedFirst(uses map[string]int) {
	s.random.Shuffle(len(s.kinds), func(i, j int) { s.kinds[i], s.kinds[j] = s.kinds[j], s.kinds[i] })
	slices.SortStableFunc(s.kinds, func(a, b Kind) int { return cmp.Compare(uses[a.Name], uses[b.Name]) })
}

func (s *Schedule) round(ctx context.Context, chosen []Kind, announce func(string)) error {
	lead, err := s.rig.Leader(ctx)
	if err != nil || len(chosen) == 0 {
		return err
	}
	s.rig.Pace.Set(workload.Round)
	defer s.rig.Pace.Set(workload.Pause)
	faults, names := make([]history.Fault, len(chosen)), []string{}
	var active sync.WaitGroup
	for i, kind := range chosen {
		targetName, targets := s.targets(kind.target, lead)
		faults[i] = history.Fault{Kind: kind.Name, Target: targetName, Effect: kind.action.effect}
		faults[i].OfStore, faults[i].Alone = kind.target.part() == allServers, len(chosen) == 1
		faults[i].OfSidecar, faults[i].Clean = kind.target == sidecar, kind.Name == stopSidecar
		names = append(names, fmt.Sprintf("%s (%s)", kind.Name, targetName))
		random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
		active.Go(func() { s.inject(ctx, kind, targets, random, &faults[i]) })
	}
	announce(strings.Join(names, ", "))
	active.Wait()
	return s.recover(ctx, faults)
}

func (s *Schedule) targets(t target, lead *rig.Member) (targetName string, members []*rig.Member) {
	followers := slices.DeleteFunc(slices.Clone(s.rig.Servers), func(m *rig.Member) bool { return m == lead })
	if t == allServers {
		return "all servers", s.rig.Servers
	}
	among := map[target][]*rig.Member{
		leader: {lead}, follower: followers, anyServer: {lead, lead, followers[0], followers[1]},
		sidecar: s.rig.Sidecars, client: s.rig.Clients,
	}[t]
	chosen := among[s.random.IntN(len(among))]
	return chosen.Name, []*rig.Member{chosen}
}

func (s *Schedule) inject(ctx context.Context, kind Kind, targets []*rig.Member, random *rand.Rand, fault *history.Fault) {
	if !fault.Alone {
		concurrent.Sleep(ctx, between(random, 0, longestStagger))
	}
	fault.Start = s.recorder.Clock.Now()
	var heals []func()
	for _, m := range targets {
		heals = append(heals, kind.action.inject(m, random))
	}
	concurrent.Sleep(ctx, between(random, kind.longest/3, kind.longest))
	fault.Healed = s.recorder.Clock.Now()
	for _, heal := range heals {
		heal()
	}
}

func (s *Schedule) recover(ctx context.Context, faults []history.Fault) error {
	err := s.rig.AwaitRecovery(ctx, s.recorder.Clock.Now())
	recovered := s.recorder.Clock.Now()
	if err != nil {
		recovered = history.Never
	}
	for i := range faults {
		faults[i].Recovered = recovered
		if faults[i].CrashesAServer() {
			s.lastCrash = faults[i].Start
			s.rig.Dormant.Crashed(faults[i].Start)
		}
	}
	s.recorder.RecordFaults(faults)
	return err
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}
