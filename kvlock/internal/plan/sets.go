package plan

// A set is several keys as one lock. It is one request on each of its keys, and whatever changes it is decided by
// [FoldSets], which folds those keys together so that one atomic write can store all their drafts. The rules of each
// key stay as they are: this file only sees to it that they say the same on all.
//
// set_locks.go and set_tickets.go have how a set waits.

import (
	"slices"

	"github.com/natslock/natslock/kvlock/internal/clock"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
)

const (
	// maxFalseStarts is how often a set has its turn on one key, and gives it up for want of another, before it keeps its turns.
	maxFalseStarts = 3
)

// Set is a request for two or more keys.
type Set struct {
	Requests []*Request // one for each key, in the order of the keys
	since    clock.Time // its arrival, once a fold has seen it queue
	behind   clock.Time // the latest arrival of those that this sidecar had queued on its keys when it came
}

// NewSet joins the requests of a set's keys.
func NewSet(requests []*Request) *Set {
	s, keys := &Set{Requests: requests}, make([]string, len(requests))
	for i, r := range requests {
		keys[i] = r.Key
	}
	for i, r := range requests {
		r.Set, r.terms.With = s, string(protocol.KeyListOf(slices.Concat(keys[:i], keys[i+1:])...))
	}
	return s
}

// Lists returns each sort but OfSets.
func (rs *Requests) Lists() [5]*[]*Request {
	return [...]*[]*Request{&rs.Changes, &rs.TicketEnds, &rs.Awaits, &rs.TicketLocks, &rs.Locks}
}

// TakeSets moves to OfSets the requests that only FoldSets can serve. That leaves a set's lock on a key where it queues.
func (rs *Requests) TakeSets() {
	for _, list := range rs.Lists() {
		*list = slices.DeleteFunc(*list, func(r *Request) bool {
			queuesHere := r.Started && r.Queues() && r.contender.place != nil
			taken := r.Set != nil && !queuesHere
			if taken {
				rs.OfSets = append(rs.OfSets, r)
			}
			return taken
		})
	}
}

// Joint is the plans of several keys. Those that are Joined count only if they are all stored in one write.
type Joint struct {
	Plans []*Plan // in the order of the inputs
	// Moves are changes to where sets queue. If there are any, the caller makes them, drops the plans, and folds again.
	Moves []Move
	// Unfinished are the sets that are to be folded again, once their keys have been read or written.
	Unfinished []*Set
}

// jointFold is a Joint that is being made.
type jointFold struct {
	Joint
	folds   map[string]*fold
	granted map[record.Lease]bool // the leases that this fold has answered
}

// onKey is a set's request on one key, and that key's fold.
type onKey struct {
	*fold
	r *Request
}

// FoldSets is Fold for all the keys of some sets, which it serves in the order given.
func FoldSets(ins []Input, sets []*Set) Joint {
	refusals := map[*Set]*Verdict{}
	for {
		j := jointFold{folds: make(map[string]*fold, len(ins)), granted: map[record.Lease]bool{}}
		split, refusal := j.fold(ins, sets, refusals)
		if split == nil {
			return j.Joint
		}
		refusals[split] = refusal // some keys have done what another has refused, so all begin again without it
	}
}

// fold stops at the first set that its keys disagree about, and returns the refusal that is to be its answer.
func (j *jointFold) fold(ins []Input, sets []*Set, refusals map[*Set]*Verdict) (split *Set, refusal *Verdict) {
	var folds []*fold
	for _, in := range ins {
		f := beginFold(in)
		folds, j.folds[in.Key], j.Plans = append(folds, f), f, append(j.Plans, f.Plan)
	}
	// Each sort of request is served where a single key's would be.
	stages := []struct {
		before func(*fold)
		has    func(*Request) bool
		serve  func([]onKey)
	}{
		{func(*fold) {}, (*Request).isChange, j.change},
		{(*fold).foldGrants, (*Request).isOrdinaryLock, j.lock},
		{(*fold).foldQueue, (*Request).AsksForTicket, j.askForTicket},
	}
	for _, stage := range stages {
		for _, f := range folds {
			stage.before(f)
		}
		for _, s := range sets {
			keys := j.onKeys(s)
			if !stage.has(s.Requests[0]) || keys == nil {
				continue
			}
			refusal = j.serve(keys, stage.serve, refusals[s])
			if refusal != nil {
				return s, refusal
			}
			if n := len(j.Moves); n > 0 && j.Moves[n-1].falseStart { // it still has its place in these drafts, and could send another set away
				return nil, nil
			}
		}
	}
	for _, f := range folds {
		f.finish()
	}
	noteReady(folds)
	return nil, nil
}

func (r *Request) isChange() bool       { return !r.Op.Spec().Grants }
func (r *Request) isOrdinaryLock() bool { return r.Op == protocol.OpLock && !r.Ticket }

// onKeys returns nil while some key's driver holds the set back behind an earlier request.
func (j *jointFold) onKeys(s *Set) (keys []onKey) {
	for _, r := range s.Requests {
		f := j.folds[r.Key]
		if !r.Started && !slices.Contains(f.OfSets, r) {
			return nil
		}
		keys = append(keys, onKey{f, r})
	}
	return keys
}

// serve folds a set, and returns a refusal if the drafts must be dropped for it.
func (j *jointFold) serve(keys []onKey, serve func([]onKey), refusal *Verdict) *Verdict {
	if refusal != nil {
		f := j.folds[refusal.Request.Key]
		f.Verdicts = append(f.Verdicts, *refusal)
		j.join(keys)
		return nil
	}
	// A set has one token and one fence, so it takes the same index on all its keys.
	index := 0
	for _, k := range keys {
		index = max(index, k.Draft.NextIndex())
	}
	if index == record.MaxGrantsPerWrite {
		j.leaveUnfinished(keys)
		return nil
	}
	for _, k := range keys {
		k.Draft.SkipTo(index)
	}
	serve(keys)
	return agree(keys)
}

// join has the drafts of a set's keys stored in one write. It is folded again if that write fails.
func (j *jointFold) join(keys []onKey) {
	for _, k := range keys {
		k.Write, k.Joined = true, true
	}
	j.leaveUnfinished(keys)
}

func (j *jointFold) leaveUnfinished(keys []onKey) {
	j.Unfinished = append(j.Unfinished, keys[0].r.Set)
}

// change serves an unlock, a renewal or a cancel.
func (j *jointFold) change(keys []onKey) {
	mayFindTicket := slices.ContainsFunc(keys, func(k onKey) bool { return k.mayFindTicket(k.r) })
	if mayFindTicket && j.findTickets(keys) == nil {
		return
	}
	found := slices.ContainsFunc(keys, func(k onKey) bool {
		same, _ := k.findKeys(k.r, k.r.selector())
		return same
	})
	for _, k := range keys {
		if found {
			k.foundItsKeys = k.r
		}
		switch {
		case k.r.upkeep != nil:
			k.foldUpkeep(k.r)
		case mayFindTicket:
			k.foldTicketEnd(k.r)
		default:
			k.foldChange(k.r)
		}
	}
	j.join(keys)
}

// verdict returns what the fold has just decided for the request, or nil.
func (k onKey) verdict() *Verdict {
	if n := len(k.Verdicts); n > 0 && k.Verdicts[n-1].Request == k.r {
		return &k.Verdicts[n-1]
	}
	return nil
}

// agree makes one answer of the verdicts on a set's keys. It returns a refusal if the set must stay as it was.
func agree(keys []onKey) (refusal *Verdict) {
	var verdicts []*Verdict
	for _, k := range keys {
		if v := k.verdict(); v != nil {
			verdicts = append(verdicts, v)
		}
	}
	failed := func(v *Verdict) bool { return v.Reply.Result != protocol.ResultSuccess }
	if len(verdicts) > 0 && len(verdicts) < len(keys) && !slices.ContainsFunc(verdicts, failed) { // only a bug comes here, and half a set must not be stored
		r := verdicts[0].Request
		return &Verdict{Kind: Replied, Request: r, Reply: r.Failure(protocol.CodeInternal, "", "only some keys of the set were served; repeat the request")}
	}
	if len(verdicts) <= 1 { // it waits, or one key has answered for all
		return nil
	}
	var success, failure *Verdict
	var tokens []uint64
	for _, v := range verdicts {
		switch {
		case v.Reply.Error != nil, v.Reply.Result == protocol.ResultFailure && len(v.Reply.Holders) > 1:
			return v
		case v.Reply.Result == protocol.ResultFailure && (failure == nil || v.Reply.Ended != ""):
			failure = v
		case v.Reply.Result == protocol.ResultSuccess && success == nil:
			success = v
		}
		if v.Reply.Token != 0 && !slices.Contains(tokens, v.Reply.Token) {
			tokens = append(tokens, v.Reply.Token)
		}
	}
	switch r := verdicts[0].Request; {
	case len(tokens) > 1: // an owner has several grants, and each has lost a key
		return &Verdict{Kind: Replied, Request: r, Reply: notHeld("")}
	case success == nil:
		tellAll(verdicts, failure)
	case failure == nil:
		endTogether(verdicts)
	case r.Op != protocol.OpUnlock:
		return lost(keys, failure, tokens)
	case len(tokens) == 0: // it has removed what was left of a ticket
		tellAll(verdicts, success)
	default: // it frees the keys that are left, and says that the set was lost
		tellAll(verdicts, lost(keys, failure, tokens))
	}
	return nil
}

// lost adds to the verdict of a key that a set no longer has how it went.
func lost(keys []onKey, failure *Verdict, tokens []uint64) *Verdict {
	for _, k := range keys {
		for _, token := range tokens {
			if end := k.Record.Journal.Of(token); end != nil {
				failure.Reply.Ended = protocol.Ending(end.How)
			}
		}
	}
	return failure
}

func tellAll(verdicts []*Verdict, told *Verdict) {
	for _, v := range verdicts {
		if told != nil {
			v.Reply, v.EndedWait = told.Reply, told.EndedWait
		}
	}
}

// endTogether gives a set one end, even if a write that the store has cut short has left its keys with several.
func endTogether(verdicts []*Verdict) {
	end := verdicts[0].ValidUntil
	for _, v := range verdicts {
		end = min(end, v.ValidUntil)
	}
	for _, v := range verdicts {
		v.ValidUntil = end
	}
}
