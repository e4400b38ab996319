package kvlock_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
)

const historyStream = "natslock_history_locks"

func (l *locker) history(request protocol.Request) protocol.Reply {
	l.t.Helper()
	request.Op = protocol.OpHistory
	return l.must(request)
}

// entries reads all pages.
func (l *locker) entries(request protocol.Request) (all []protocol.Entry) {
	l.t.Helper()
	for {
		page := l.history(request)
		if all, request.After = append(all, page.Entries...), page.Next; page.Next == "" {
			return all
		}
	}
}

func (l *locker) awaitEntries(request protocol.Request, count int) (all []protocol.Entry) {
	l.t.Helper()
	natstest.WaitFor(l.t, fmt.Sprint(count, " entries"), func() bool { all = l.entries(request); return len(all) >= count })
	return all
}

func told(entries []protocol.Entry) string {
	var words []string
	for _, e := range entries {
		words = append(words, strings.TrimSuffix(fmt.Sprintf("%s:%s:%s%s", e.Owner, e.Event, e.Ended, e.State), ":"))
	}
	return strings.Join(words, " ")
}

func TestHistoryTellsOfEveryKindOfEndThroughAnyLocker(t *testing.T) {
	a, b, _ := pair(t)
	first := a.must(protocol.Request{Op: protocol.OpLock, Key: "k", Owner: "1", Lease: "secret-lease", Note: "step 1", TTL: long})
	b.do(protocol.Request{Op: protocol.OpLock, Key: "k", Owner: "2", Wait: 20})
	waiter := b.connect().send(queue("k", "3"))
	b.awaitWaiters("k", 1)
	a.must(protocol.Request{Op: protocol.OpRenew, Key: "k", Owner: "1", Note: "step 2"})
	a.must(protocol.Request{Op: protocol.OpUnlock, Key: "k", Owner: "1", Failed: "exit 3"})
	equal(t, "previous", *succeeded(t, waiter.next()).Previous, protocol.Previous{Owner: "1", Ended: protocol.EndedReleased, Failed: "exit 3"})
	succeeded(t, a.connect().send(protocol.Request{Op: protocol.OpForceUnlock, Key: "k", All: true, Note: "stuck"}).next())
	b.must(protocol.Request{Op: protocol.OpLock, Key: "k", Owner: "4", TTL: 500})

	all := a.awaitEntries(protocol.Request{Key: "k"}, 7)
	equal(t, "entries", told(all), "4:ended:expired 4:granted 3:ended:forced 3:granted 1:ended:released 2:gave_up:timeout 1:granted")
	equal(t, "the failed end", all[4], protocol.Entry{
		Event: protocol.EventEnded, Time: all[4].Time, Key: "k", Owner: "1", Note: "step 2", Sidecar: "a", Token: first.Token, Mode: protocol.ModeExclusive,
		GrantedAt: all[6].Time, Ended: protocol.EndedReleased, Failed: "exit 3",
	})
	equal(t, "the force", all[2].By+", "+all[2].ForceNote, "pid 42 on a, stuck")
	equal(t, "the wait in vain", all[5].Queued >= 20 && all[5].Reason == protocol.ReasonHeld, true)
	equal(t, "the expiry's hold", all[0].Time.Sub(all[0].GrantedAt), 500*time.Millisecond)
	equal(t, "has a lease", strings.Contains(string(must(protocol.Reply{Entries: all}.MarshalJSON())), "secret"), false)

	equal(t, "by owner", told(b.entries(protocol.Request{Owner: "3"})), "3:ended:forced 3:granted")
	equal(t, "since", told(b.entries(protocol.Request{Since: all[0].Time})), "4:ended:expired")
	equal(t, "until", told(b.entries(protocol.Request{Owner: "4", Until: all[1].Time})), "4:ended:expired 4:granted")
	equal(t, "at", told(b.entries(protocol.Request{Key: "k", At: all[0].Time.Add(-time.Millisecond)})), "4:ended:expired 4:granted")
	equal(t, "at, before", told(b.entries(protocol.Request{Key: "k", Owner: "4", At: all[1].Time.Add(-time.Millisecond)})), "")
	equal(t, "at, after", told(b.entries(protocol.Request{Key: "k", At: all[0].Time})), "")
	equal(t, "another prefix", told(b.entries(protocol.Request{Prefix: "kk"})), "")
}

func TestPagesAndFollowSkipNothingAndRepeatNothing(t *testing.T) {
	a, b, _ := pair(t)
	const keys = 150
	start := b.history(protocol.Request{})
	equal(t, "an empty answer", string(must(start.MarshalJSON())), `{"result":"success","entries":[],"cursor":"`+start.Cursor+`"}`)
	following := b.connect().send(protocol.Request{Op: protocol.OpHistory, Follow: start.Cursor, Wait: long, Key: "key7"})
	a.lockMany(keys, func(i int) protocol.Request { return lock(fmt.Sprint("key", i), "bulk") })
	equal(t, "followed", succeeded(t, following.next()).Entries[0].Key, "key7")

	page := a.history(protocol.Request{Limit: 7})
	a.must(lock("later", "late"))
	last := a.history(protocol.Request{Limit: 1000, After: page.Next})
	equal(t, "the cursor of a later page", last.Cursor, page.Cursor)
	equal(t, "since the first page", told(a.history(protocol.Request{Follow: page.Cursor}).Entries), "late:granted")

	var followed []protocol.Entry
	for cursor := start.Cursor; len(followed) <= keys; {
		page := b.history(protocol.Request{Follow: cursor, Limit: 7, Wait: long})
		followed, cursor = append(followed, page.Entries...), page.Cursor
	}
	for name, entries := range map[string][]protocol.Entry{"paged": b.entries(protocol.Request{Limit: 7}), "followed": followed} {
		seen := map[string]bool{}
		for _, e := range entries {
			seen[e.Key] = true
		}
		equal(t, name, fmt.Sprint(len(entries), len(seen)), fmt.Sprint(keys+1, keys+1))
	}
	equal(t, "newest first", slices.IsSortedFunc(last.Entries, func(a, b protocol.Entry) int { return b.Time.Compare(a.Time) }), true)
	for _, request := range []protocol.Request{{Follow: "x"}, {Follow: page.Next}, {After: page.Cursor}, {After: page.Next + " "}} {
		request.Op = protocol.OpHistory
		failed(t, a.do(request), protocol.CodeInvalidRequest, "of an earlier history answer")
	}
}

func TestAnUnknownEndCountsUntilALaterGrantRulesItOut(t *testing.T) {
	a, _, server := pair(t)
	silent := open(t, server.Connect(), kvlock.Options{NoHistory: true})
	failed(t, silent.do(protocol.Request{Op: protocol.OpHistory}), protocol.CodeUnavailable, historyStream)
	at := func() string {
		return told(a.entries(protocol.Request{Key: "k", At: time.Now().Add(time.Hour)}))
	}
	for _, step := range []struct{ owner, pool, want string }{
		{"whole", "", "whole:granted"}, {"x1", "x", "x1:granted"}, {"y1", "y", "y1:granted x1:granted"}, {"x2", "x", "x2:granted y1:granted"},
		{"again", "", "again:granted"},
	} {
		request := lock("k", step.owner)
		if step.pool != "" {
			request.Pool = []string{step.pool}
		}
		a.must(request)
		silent.must(unlock("k", step.owner))
		equal(t, "after "+step.owner, at(), step.want)
	}
}

func TestNothingIsLostToAnOutageOrACleanStop(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t)
	link := natstest.StartLink(t, server.Addr())
	a, b := open(t, natstest.Connect(t, link.URL()), kvlock.Options{}), open(t, server.Connect(), kvlock.Options{})
	a.history(protocol.Request{})
	a.must(lock("k", "1"))
	link.CutFromTarget() // so the entry is stored, and is sent again
	failed(t, a.do(unlock("k", "1")), protocol.CodeUnavailable, "")
	link.Drop()
	link.Heal()
	natstest.WaitFor(t, "a lock", func() bool { return a.do(lock("other", "2")).Result == protocol.ResultSuccess })
	b.awaitEntries(protocol.Request{Key: "k"}, 2)
	a.connect().send(queue("other", "3"))
	a.awaitWaiters("other", 1)
	a.Close()
	equal(t, "entries", told(b.entries(protocol.Request{})), "3:gave_up:cancelled 2:granted 1:ended:released 1:granted")
}

func TestAFollowerIsToldOfWhatIsNoLongerKept(t *testing.T) {
	t.Parallel()
	a := open(t, natstest.Start(t).Connect(), kvlock.Options{HistoryMaxAge: time.Second, HistoryMaxBytes: 1 << 20})
	cursor := a.history(protocol.Request{}).Cursor
	equal(t, "max_bytes", must(a.js().Stream(t.Context(), historyStream)).CachedInfo().Config.MaxBytes, 1<<20)
	a.must(lock("k", "1"))
	natstest.WaitFor(t, "the entry to expire", func() bool { return len(a.entries(protocol.Request{})) == 0 })
	page := a.history(protocol.Request{Follow: cursor})
	equal(t, "after the expiry", told(page.Entries), ":gap")

	equal(t, "deleting", a.js().DeleteStream(t.Context(), historyStream), nil)
	a.must(unlock("k", "1"))
	natstest.WaitFor(t, "a new stream", func() bool { return a.do(protocol.Request{Op: protocol.OpHistory}).Result == protocol.ResultSuccess })
	equal(t, "recorded", a.Stats().HistoryRecorded, 2)
	equal(t, "in the new stream", told(a.history(protocol.Request{Follow: page.Cursor}).Entries), ":gap")
}

func TestOnlyASettingChangesAnExistingStream(t *testing.T) {
	a, _, server := pair(t)
	bounds := func(l *locker) string {
		l.history(protocol.Request{})
		config := must(a.js().Stream(t.Context(), historyStream)).CachedInfo().Config
		return fmt.Sprint(config.MaxAge, " ", config.MaxBytes>>20)
	}
	equal(t, "defaults", bounds(a), "168h0m0s 128")
	equal(t, "set", bounds(open(t, server.Connect(), kvlock.Options{HistoryMaxAge: time.Hour, HistoryMaxBytes: 200 << 20})), "1h0m0s 200")
	equal(t, "unset", bounds(open(t, server.Connect(), kvlock.Options{})), "1h0m0s 200")
}

func TestHistoryKeepsToTheServersDuplicateWindow(t *testing.T) {
	t.Parallel()
	limited := natstest.Start(t, func(o *server.Options) { o.JetStreamLimits.Duplicates = time.Minute })
	for i, options := range []kvlock.Options{{}, {HistoryMaxBytes: 200 << 20}, {HistoryMaxAge: 50 * time.Second}, {HistoryMaxAge: time.Hour}} {
		l, key := open(t, limited.Connect(), options), fmt.Sprint("k", i)
		l.must(lock(key, "me"))
		equal(t, "entries", told(l.awaitEntries(protocol.Request{Key: key}, 1)), "me:granted")
		l.Close()
	}
}

func TestHistoryLeavesTheBucketItsRoom(t *testing.T) {
	t.Parallel()
	account := func(limits jwt.JetStreamLimits) *locker {
		hosted, login := hostedAccount(jwt.JetStreamTieredLimits{"R1": limits})
		return open(t, natstest.Start(t, hosted).Connect(login), kvlock.Options{})
	}
	for cause, l := range map[string]*locker{
		"192 MiB must be free":       account(jwt.JetStreamLimits{DiskStorage: 130 << 20}),
		"128 MiB must be free":       account(jwt.JetStreamLimits{DiskStorage: 130 << 20, MaxBytesRequired: true}),
		"maximum number of streams":  account(jwt.JetStreamLimits{DiskStorage: 1 << 30, Streams: 1}),
		"NATSLOCK_HISTORY_MAX_BYTES": open(t, natstest.Start(t, func(o *server.Options) { o.JetStreamMaxStore = 130 << 20 }).Connect(), kvlock.Options{}),
	} {
		l.must(lock("k", "me"))
		for _, text := range []string{historyStream, cause} {
			failed(t, l.do(protocol.Request{Op: protocol.OpHistory}), protocol.CodeUnavailable, text)
		}
		l.must(unlock("k", "me"))
		l.Close()
		equal(t, cause+": warnings", strings.Count(l.log.String(), "the history is not recorded"), 1)
	}
	account(jwt.JetStreamLimits{DiskStorage: 200 << 20, MaxBytesRequired: true}).history(protocol.Request{})
}

func TestASiteAndItsHubKeepTheirOwnHistories(t *testing.T) {
	t.Parallel()
	leaf, _ := natstest.StartLeaf(t, natstest.StartHub(t, natstest.Domain("hub")), natstest.Domain("site"))
	site, hub := open(t, leaf.Connect(), kvlock.Options{}), open(t, leaf.Connect(), kvlock.Options{Domain: "hub"})
	site.must(lock("k", "site"))
	hub.must(lock("k", "hub"))
	natstest.WaitFor(t, "the hub's history", func() bool { return hub.do(protocol.Request{Op: protocol.OpHistory}).Error == nil })
	equal(t, "the site's", told(site.entries(protocol.Request{})), "site:granted")
	equal(t, "the hub's", told(hub.entries(protocol.Request{})), "hub:granted")
}

func TestAFullRecordTakesNoLongerTextsAndStillUnlocks(t *testing.T) {
	t.Parallel()
	a := open(t, natstest.Start(t, func(o *server.Options) { o.MaxPayload = 64 << 10 }).Connect(), kvlock.Options{})
	longest, holders := strings.Repeat("\x01", protocol.MaxNoteBytes), 0
	for a.do(protocol.Request{Op: protocol.OpLock, Key: "k", Owner: fmt.Sprint(holders), Mode: protocol.ModeShared, MinHold: long}).Result == protocol.ResultSuccess {
		holders++
	}
	for i := range holders {
		a.must(protocol.Request{Op: protocol.OpRenew, Key: "k", Owner: fmt.Sprint(i), Note: longest})
		a.must(protocol.Request{Op: protocol.OpUnlock, Key: "k", Owner: fmt.Sprint(i), Failed: longest})
	}
	equal(t, "a holder's failure", a.status("k").Holders[holders-1].Failed, "failed")
	entries := a.entries(protocol.Request{Limit: 1000})
	equal(t, "entries", len(entries), 2*holders)
	equal(t, "the history's failure", entries[0].Failed, longest)
}

func TestATallyTellsAStuckQueueFromOneThatMoves(t *testing.T) {
	a, b, _ := pair(t)
	a.must(lock("k", "1"))
	a.must(lock("other", "1"))
	// Each sidecar knows the server's time only to within a round trip, so a waiter that came at once could be dated before the grant.
	natstest.WaitFor(t, "the grant to last", func() bool { return a.status("k").Holders[0].Held > 200 })
	b.connect().send(queue("k", "2"))
	b.awaitWaiters("k", 1)
	b.do(protocol.Request{Op: protocol.OpLock, Key: "k", Owner: "3", Ticket: true, Wait: long})
	var stuck kvlock.Tally
	natstest.WaitFor(t, "a stall", func() bool { stuck = must(a.Tally(t.Context())); return stuck.LongestStall > time.Second })
	equal(t, "held", stuck.Held, 2)
	equal(t, "ages", stuck.OldestHold >= stuck.OldestWait && stuck.OldestWait == stuck.LongestStall, true)
	a.must(unlock("k", "1"))
	moved := must(a.Tally(t.Context()))
	equal(t, "the stall has ended, and the ticket still waits", moved.LongestStall < moved.OldestWait-stuck.LongestStall/4, true)
}

func TestARangeIncludesWhatWasHeldDuringIt(t *testing.T) {
	a, b, _ := pair(t)
	older := func(key string, than protocol.Millis) protocol.Holder {
		natstest.WaitFor(t, "the grant to last", func() bool { return a.status(key).Holders[0].Held > than })
		return a.status(key).Holders[0]
	}
	for _, owner := range []string{"r1", "r2", "r3"} {
		a.keepPlace(func() {
			a.must(protocol.Request{Op: protocol.OpLock, Key: "held", Owner: owner, Mode: protocol.ModeShared, TTL: long})
		})
	}
	a.keepPlace(func() { a.must(lock("held too", "w")) })
	a.must(lock("ended", "e"))
	began := older("ended", 200).GrantedAt
	a.must(unlock("ended", "e"))
	a.must(lock("ended", "next"))
	since, at, until := began.Add(50*time.Millisecond), began.Add(60*time.Millisecond), began.Add(70*time.Millisecond)

	equal(t, "an ended grant", told(a.entries(protocol.Request{Key: "ended", Since: since, Until: until})), "e:ended:released")
	equal(t, "with at", told(a.entries(protocol.Request{Key: "ended", Since: since, Until: until, At: at})), "e:ended:released")
	equal(t, "with at outside", told(a.entries(protocol.Request{Key: "ended", Since: since.Add(time.Hour), At: at})), "e:ended:released")
	equal(t, "one that is held", told(b.entries(protocol.Request{Key: "held too", Since: since, At: at})), "w:granted")
	equal(t, "by owner", told(b.entries(protocol.Request{OwnerPrefix: "r", Since: since})), "r1:granted r2:granted r3:granted")
	for _, limit := range []int{1, 2, 3, 100} {
		equal(t, fmt.Sprint("in pages of ", limit), told(b.entries(protocol.Request{Since: since, Until: until, Limit: limit})),
			"e:ended:released r1:granted r2:granted r3:granted w:granted")
		equal(t, fmt.Sprint("within a minute, in pages of ", limit), told(b.entries(protocol.Request{Key: "ended", At: at, Within: 60_000, Limit: limit})),
			"next:granted e:ended:released e:granted")
	}
}

func TestAForceOfAMinimumHoldOrAGraceIsRecordedUnlessItIsOnlyForAHeldGrant(t *testing.T) {
	a, b, _ := pair(t)
	hold := a.must(protocol.Request{Op: protocol.OpLock, Key: "min_hold", Owner: "o", MinHold: long})
	a.must(unlock("min_hold", "o"))
	grace := a.must(protocol.Request{Op: protocol.OpLock, Key: "grace", Owner: "o", TTL: 1000, Grace: long})
	// Each sidecar has its own estimate of the time, so this asks the one that will force.
	natstest.WaitFor(t, "the expiry", func() bool { return b.status("grace").Holders[0].Ended != "" })
	for key, token := range map[string]uint64{"min_hold": hold.Token, "grace": grace.Token} {
		force := protocol.Request{Op: protocol.OpForceUnlock, Key: key, Token: token, Note: "run it again", IfHeld: true}
		equal(t, "with if_held", b.do(force).Reason, protocol.ReasonNotHeld)
		equal(t, "holders after that", len(a.status(key).Holders), 1)
		force.IfHeld = false
		succeeded(t, b.connect().send(force).next())
		e := a.awaitEntries(protocol.Request{Key: key}, 3)[0]
		equal(t, "the force", fmt.Sprint(e.Event, " ", e.Reason, " ", e.Token, " ", e.By, " ", e.ForceNote), fmt.Sprint("forced ", key, " ", token, " pid 42 on b run it again"))
	}
}
