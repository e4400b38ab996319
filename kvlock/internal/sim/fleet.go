package sim

import (
	"slices"
	"time"

	"github.com/natslock/natslock/kvlock/internal/record"
)

// silentFor is how long package peers takes to give a sidecar up and to search for its keys.
const silentFor = 11 * time.Second

// fleet is the model of package peers: who is known to be alive, and who takes over the tickets of the rest.
type fleet struct {
	alive   map[string]bool // every sidecar's Node.Peers
	members []*sidecar
	marked  func() []string // the keys that have tickets
}

func (f *fleet) join(s *sidecar) {
	if f.alive == nil {
		f.alive = map[string]bool{}
	}
	s.fleet, s.node.Peers, f.members = f, f.alive, append(f.members, s)
}

// search is what a sidecar does when it starts or reconnects. Its roll call finds the dead out at once.
func (f *fleet) search(s *sidecar) {
	s.do(func() {
		keys := f.marked()
		if len(keys) == 0 || s.leaving != never {
			return
		}
		for _, other := range f.members {
			f.alive[other.node.ID] = (f.alive[other.node.ID] || other == s) && other.died == never
		}
		for _, key := range keys {
			k := s.driverOf(key)
			k.Adopt()
			s.step(k)
		}
	})
}

// giveUp has the others take a sidecar for dead after a while.
func (f *fleet) giveUp(s *sidecar, after time.Duration) {
	s.time.after(after, func() {
		if !f.alive[s.node.ID] {
			return
		}
		f.alive[s.node.ID] = false
		if i := slices.IndexFunc(f.members, func(other *sidecar) bool { return other.leaving == never }); i >= 0 {
			f.alive[f.members[i].node.ID] = true
			f.search(f.members[i])
		}
	})
}

// marked returns those of some keys that have tickets.
func (b *Bucket) marked(now moment, keys ...string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return b.at(now, partName(key, record.Marker)).revision == 0 })
}
