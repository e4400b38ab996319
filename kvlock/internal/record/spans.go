package record

import (
	"math"
	"slices"
)

const maxSpans = 16

// Span is the pages from First to Last.
type Span struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// Spans is a set of pages, in order. To stay small it joins the closest spans, so it may gain pages but never loses one.
// Its methods do not change the list that they are called on.
type Spans []Span

// From returns the first page of the set that is not below page.
func (s Spans) From(page uint64) (next uint64, found bool) {
	for _, span := range s {
		if page <= span.Last {
			return max(page, span.First), true
		}
	}
	return 0, false
}

// Has reports whether a page is in the set.
func (s Spans) Has(page uint64) bool {
	next, found := s.From(page)
	return found && next == page
}

// Between returns how many pages of the set are from one page up to, but not including, another.
func (s Spans) Between(from, to uint64) (count int) {
	for _, span := range s {
		if first, end := max(span.First, from), min(span.Last+1, to); first < end {
			count += int(end - first)
		}
	}
	return count
}

// With returns the set with a page added.
func (s Spans) With(page uint64) Spans {
	if s.Has(page) {
		return s
	}
	i := slices.IndexFunc(s, func(span Span) bool { return span.First > page })
	if i < 0 {
		i = len(s)
	}
	return slices.Insert(slices.Clone(s), i, Span{page, page}).joined()
}

// Without returns the set with a page removed, if there is room to say so.
func (s Spans) Without(page uint64) (rest Spans) {
	for _, span := range s {
		if span.First < page {
			rest = append(rest, Span{span.First, min(span.Last, page-1)})
		}
		if span.Last > page {
			rest = append(rest, Span{max(span.First, page+1), span.Last})
		}
	}
	return rest.joined()
}

// joined joins the spans that touch, and then the closest ones until few enough are left. It never joins those of two
// priorities, so each priority in use can add one beyond maxSpans.
func (s Spans) joined() Spans {
	gap := func(i int) uint64 { return s[i].First - s[i-1].Last }
	for len(s) > 1 {
		closest := 1
		for i := 2; i < len(s); i++ {
			if gap(i) < gap(closest) {
				closest = i
			}
		}
		if gap(closest) > 1 && len(s) <= maxSpans || !samePriority(s[closest].First*PageSize, s[closest-1].Last*PageSize) {
			break
		}
		s[closest-1].Last = s[closest].Last
		s = slices.Delete(s, closest, closest+1)
	}
	return s
}

func (s Spans) valid() bool {
	for i, span := range s {
		if span.First == 0 || span.First > span.Last || span.Last > math.MaxInt64/PageSize || !samePriority(span.First*PageSize, span.Last*PageSize) || i > 0 && s[i-1].Last >= span.First {
			return false
		}
	}
	return true
}
