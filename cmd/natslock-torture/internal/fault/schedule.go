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

	"github.com/natslock/natslock/cmd/natslock-torture/internal/history"
	"github.com/natslock/natslock/cmd/natslock-torture/internal/rig"
)

const (
	// calm follows each recovery: the promises of order and promptness can be judged only then.
	calm = 4 * time.Second

	longestStagger = 1500 * time.Millisecond // between the starts of faults that overlap
)

// Schedule runs rounds of faults. They take turns: a fault each for the servers, a sidecar and a client at once,
// which finds bugs; then one fault alone, which shows how long its recovery takes.
type Schedule struct {
	rig      *rig.Rig
	recorder *history.Recorder
	kinds    []Kind
	random   *rand.Rand

	alone, together map[string]int // rounds so far, by kind
}

// NewSchedule returns a schedule whose choices follow from seed.
func NewSchedule(r *rig.Rig, recorder *history.Recorder, kinds []Kind, seed uint64) *Schedule {
	return &Schedule{
		rig: r, recorder: recorder, kinds: slices.Clone(kinds), random: rand.New(rand.NewPCG(seed, 0)),
		alone: map[string]int{}, together: map[string]int{},
	}
}

// Run starts rounds until the given time of the run, and ends with all mended, unless ctx ends first.
func (s *Schedule) Run(ctx context.Context, until history.Time, announce func(string)) {
	for round := 0; sleep(ctx, calm) && s.recorder.Clock.Now() < until; round++ {
		if err := s.round(ctx, s.choose(round%2 == 1), announce); err != nil && ctx.Err() == nil {
			s.rig.Fail(fmt.Errorf("no recovery after all was mended: %w", err))
		}
	}
}

// choose takes the kinds that have had the fewest turns.
func (s *Schedule) choose(alone bool) []Kind {
	turns := s.together
	if alone {
		turns = s.alone
	}
	s.random.Shuffle(len(s.kinds), func(i, j int) { s.kinds[i], s.kinds[j] = s.kinds[j], s.kinds[i] })
	slices.SortStableFunc(s.kinds, func(a, b Kind) int { return cmp.Compare(turns[a.Name], turns[b.Name]) })
	var chosen []Kind
	for _, kind := range s.kinds {
		clashes := func(other Kind) bool { return alone || other.victim.part() == kind.victim.part() }
		if !slices.ContainsFunc(chosen, clashes) {
			chosen = append(chosen, kind)
			turns[kind.Name]++
		}
	}
	return chosen
}

func (s *Schedule) round(ctx context.Context, chosen []Kind, announce func(string)) error {
	lead, err := s.rig.Leader(ctx)
	if err != nil || len(chosen) == 0 {
		return err
	}
	faults, names := make([]history.Fault, len(chosen)), []string{}
	var active sync.WaitGroup
	for i, kind := range chosen {
		target, victims := s.victims(kind.victim, lead)
		faults[i] = history.Fault{Kind: kind.Name, Target: target, Effect: kind.harm.effect}
		faults[i].OfStore, faults[i].Alone = kind.victim.part() == allServers, len(chosen) == 1
		names = append(names, fmt.Sprintf("%s (%s)", kind.Name, target))
		random := rand.New(rand.NewPCG(s.random.Uint64(), 0))
		active.Go(func() { s.inflict(ctx, kind, victims, random, &faults[i]) })
	}
	announce(strings.Join(names, ", "))
	active.Wait()
	return s.recover(ctx, faults)
}

func (s *Schedule) victims(v victim, lead *rig.Member) (target string, members []*rig.Member) {
	followers := slices.DeleteFunc(slices.Clone(s.rig.Servers), func(m *rig.Member) bool { return m == lead })
	if v == allServers {
		return "all servers", s.rig.Servers
	}
	among := map[victim][]*rig.Member{
		leader: {lead}, follower: followers, anyServer: {lead, lead, followers[0], followers[1]},
		sidecar: s.rig.Sidecars, client: s.rig.Clients,
	}[v]
	chosen := among[s.random.IntN(len(among))]
	return chosen.Name, []*rig.Member{chosen}
}

func (s *Schedule) inflict(ctx context.Context, kind Kind, victims []*rig.Member, random *rand.Rand, fault *history.Fault) {
	if !fault.Alone {
		sleep(ctx, between(random, 0, longestStagger))
	}
	fault.Start = s.recorder.Clock.Now()
	var mends []func()
	for _, m := range victims {
		mends = append(mends, kind.harm.inflict(m, random))
	}
	sleep(ctx, between(random, kind.longest/3, kind.longest))
	fault.Healed = s.recorder.Clock.Now()
	for _, mend := range mends {
		mend()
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
	}
	s.recorder.Faults(faults)
	return err
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

// sleep reports whether the whole time passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
