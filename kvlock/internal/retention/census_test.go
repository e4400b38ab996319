package retention

import (
	"slices"
	"testing"
)

func TestAStoredCensusRulesOutExactlyWhatItLeavesOut(t *testing.T) {
	const base = 3_000_000_000_000
	for _, live := range [][]uint64{nil, {base + 1000}, {1, base, base + 1, base + 999}} {
		census := DecodeCensus(Census{UpTo: base + 1000, Live: live}.Encode(), base+1001)
		for _, revision := range []uint64{0, 1, 2, base - 1, base, base + 1, base + 2, base + 999, base + 1000, base + 1001} {
			want := revision != 0 && revision <= base+1000 && !slices.Contains(live, revision)
			if census.RulesOut(revision) != want {
				t.Errorf("with %v live, %d is ruled out: %v", live, revision, !want)
			}
		}
	}
}

func TestAValueThatIsNoCensusRulesOutNothing(t *testing.T) {
	whole := Census{UpTo: 5000, Live: []uint64{1000}}.Encode()
	for name, value := range map[string][]byte{
		"empty": nil, "cut in a number": whole[:len(whole)-1], "from the future": Census{UpTo: 6000}.Encode(),
		"below revision 1": append(slices.Clone(whole), whole...),
	} {
		if census := DecodeCensus(value, 6000); census.UpTo != 0 {
			t.Errorf("%s: %+v", name, census)
		}
	}
}
