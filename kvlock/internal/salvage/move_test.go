package salvage_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/internal/store"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
	kit "github.com/natslock/natslock/test/testkit"
)

var where = kvlock.Options{Logger: slog.New(slog.DiscardHandler), NoHistory: true}

func open(t testing.TB, nc *nats.Conn, options kvlock.Options) *kvlock.Locker {
	locker := kit.Must(kvlock.Open(t.Context(), nc, options))
	t.Cleanup(locker.Close)
	return locker
}

func lock(l *kvlock.Locker, key, lease string) protocol.Reply {
	return l.Do(context.Background(), protocol.Request{Op: protocol.OpLock, Key: key, Lease: lease, TTL: protocol.MillisOf(time.Hour)})
}

// lockKeys returns the highest token.
func lockKeys(t testing.TB, l *kvlock.Locker, n int) uint64 {
	var all sync.WaitGroup
	for first := range 100 {
		all.Go(func() {
			for i := first; i < n; i += 100 {
				if reply := lock(l, fmt.Sprint("k", i), "mine"); reply.Token == 0 {
					t.Errorf("%+v", reply)
				}
			}
		})
	}
	all.Wait()
	last := lock(l, "last", "mine")
	if last.Token == 0 {
		t.Fatalf("the last key: %v", last.Error)
	}
	return last.Token
}

func exportText(t testing.TB, nc *nats.Conn) []byte {
	var file bytes.Buffer
	kit.Must(kvlock.Export(t.Context(), nc, where, &file))
	return file.Bytes()
}

func read(text []byte) *kvlock.ExportFile { return kit.Must(kvlock.ReadExport(bytes.NewReader(text))) }

func export(t testing.TB, nc *nats.Conn) *kvlock.ExportFile { return read(exportText(t, nc)) }

func awaitPing(t *testing.T, l *kvlock.Locker) {
	natstest.WaitFor(t, "the bucket to open", func() bool { return l.Ping(t.Context()) == nil })
}

func TestNoGrantIsMissingFromAnExportUnderLoad(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	source := open(t, cluster.Connect(), where)
	var granted sync.Map
	var all sync.WaitGroup
	for worker := range 8 {
		all.Go(func() {
			for i := 0; ; i++ {
				reply := lock(source, fmt.Sprint(worker, "/", i), "mine")
				if reply.Token == 0 {
					return
				}
				granted.Store(reply.Key, reply.Token)
			}
		})
	}
	natstest.WaitFor(t, "some grants", func() bool { _, found := granted.Load("0/5"); return found })
	file := export(t, cluster.Connect())
	all.Wait()

	nc := natstest.Start(t).Connect()
	kit.Must(kvlock.Import(t.Context(), nc, where, file))
	target := open(t, nc, where)
	for key, token := range granted.Range {
		if reply := lock(target, key.(string), "mine"); reply.Token != token {
			t.Fatalf("%s had the token %d, and now: %+v", key, token, reply)
		}
	}
}

func TestTokensRiseFromASourceThatIsAheadOfTheTarget(t *testing.T) {
	t.Parallel()
	nc := natstest.Start(t).Connect()
	open(t, nc, where).Close()
	stream := kit.Must(kit.Must(jetstream.New(nc)).Stream(t.Context(), "KV_locks"))
	kit.Check(stream.Purge(t.Context(), jetstream.WithPurgeSequence(stream.CachedInfo().State.LastSeq+1e11)))
	highest := lockKeys(t, open(t, nc, where), 0)
	file := export(t, nc)

	hub := natstest.StartHub(t, natstest.Domain("hub"))
	leaf, _ := natstest.StartLeaf(t, hub, natstest.Domain("site"))
	inHub := where
	inHub.Domain = "hub"
	for nc, options := range map[*nats.Conn]kvlock.Options{natstest.StartCluster(t).Connect(): where, leaf.Connect(): inHub} {
		target := open(t, nc, options)
		kit.Must(kvlock.Import(t.Context(), nc, options, file))
		awaitPing(t, target)
		if kept, fresh := lock(target, "last", "mine"), lock(target, "new", "mine"); kept.Token != highest || fresh.Token <= highest {
			t.Errorf("the old token is %d, and now: %+v and %+v", highest, kept, fresh)
		}
	}
}

func TestFencesHardEndsAndPreemptionGoOnAfterAMove(t *testing.T) {
	t.Parallel()
	from, to := natstest.Start(t).Connect(), natstest.Start(t).Connect()
	source, hour := open(t, from, where), protocol.MillisOf(time.Hour)
	source.Do(t.Context(), protocol.Request{Op: protocol.OpLock, Key: "k", Owner: "old", Wait: hour, Preempt: true, MaxDuration: hour})
	source.Do(t.Context(), protocol.Request{Op: protocol.OpLock, Key: "k", Owner: "new", Wait: hour, Preempt: true, Ticket: true})
	renew := protocol.Request{Op: protocol.OpRenew, Key: "k", Owner: "old", TTL: 3 * hour, MaxDuration: 2 * hour}
	before := source.Do(t.Context(), renew)
	kit.Must(kvlock.Import(t.Context(), to, where, export(t, from)))

	target := open(t, to, where)
	renew.MaxDuration = 0
	after := target.Do(t.Context(), renew)
	if after.Fence <= before.Fence || after.PreemptedBy != "new" || after.HardEnd.IsZero() || after.Remaining <= hour {
		t.Errorf("a renewal got %+v, and now: %+v", before, after)
	}
	all := target.Do(t.Context(), protocol.Request{Op: protocol.OpUnlock, All: true, Owner: "new"})
	if all.Counts == nil || all.Counts.Cancelled != 1 || target.Do(t.Context(), renew).PreemptedBy != "" {
		t.Errorf("the moved ticket was not ended: %+v", all)
	}
}

func TestInterruptedImportGrantsNothingAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	const keys = 1200 // more than one batch
	from := natstest.Start(t).Connect()
	highest := lockKeys(t, open(t, from, where), keys)
	file := export(t, from)

	nc := natstest.Start(t).Connect()
	running := open(t, nc, where)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	if _, err := kvlock.Import(ctx, nc, where, file.Before(keys, interrupt)); err == nil {
		t.Fatal("half a file was imported")
	}
	started := kit.Must(kvlock.Start(nc, where))
	defer started.Close()
	var both sync.WaitGroup
	for _, l := range []*kvlock.Locker{running, started} {
		both.Go(func() {
			if reply := lock(l, "last", "rival"); reply.Result != protocol.ResultError {
				t.Errorf("during the import: %+v", reply)
			}
		})
	}
	both.Wait()
	kit.Fails(t, started.Ping(t.Context()), "run natslock import again")
	_, err := kvlock.Export(t.Context(), nc, where, io.Discard)
	kit.Fails(t, err, "run natslock import again")

	if moved := kit.Must(kvlock.Import(t.Context(), nc, where, file)); moved.Held != keys+1 {
		t.Errorf("it moved %+v", moved)
	}
	for _, l := range []*kvlock.Locker{running, started} {
		awaitPing(t, l)
		if rival, own := lock(l, "k0", "rival"), lock(l, "last", "mine"); rival.Reason != protocol.ReasonHeld || own.Token != highest {
			t.Errorf("after the import: %+v and %+v", rival, own)
		}
	}
}

// stall returns a file whose import stops before a value, closes stalled, and waits until goOn is closed.
func stall(file *kvlock.ExportFile, index int) (slow *kvlock.ExportFile, stalled, goOn chan struct{}) {
	stalled, goOn = make(chan struct{}), make(chan struct{})
	return file.Before(index, func() { close(stalled); <-goOn }), stalled, goOn
}

func awaitStall(t *testing.T, stalled chan struct{}, imported chan error) {
	select {
	case <-stalled:
	case err := <-imported:
		t.Fatalf("the import ended early: %v", err)
	}
}

// A playbook may run the import on every box of a cluster. The second must not take the first one's locks for the
// bucket's own, and open the bucket with half of them.
func TestSecondImportLeavesTheFirstAlone(t *testing.T) {
	t.Parallel()
	const keys = 1200 // more than one batch
	from := natstest.Start(t).Connect()
	highest := lockKeys(t, open(t, from, where), keys)
	file := export(t, from)
	slow, stalled, goOn := stall(file, keys)

	cluster := natstest.StartCluster(t)
	target := open(t, cluster.Connect(), where)
	stream := kit.Must(kit.Must(jetstream.New(cluster.Connect())).Stream(t.Context(), "KV_locks"))
	isClosed := func() bool { return kit.Must(stream.Info(t.Context())).Config.Subjects[0] != "$KV.locks.>" }
	first, nc := make(chan error, 1), cluster.Connect()
	go func() {
		_, err := kvlock.Import(t.Context(), nc, where, slow)
		first <- err
	}()
	awaitStall(t, stalled, first)
	_, second := kvlock.Import(t.Context(), cluster.Connect(), where, file)
	if !isClosed() {
		t.Errorf("the bucket is open in the middle of an import, and a rival gets %+v", lock(target, "last", "rival"))
	}
	close(goOn)
	kit.Fails(t, second, "another import is at work")
	kit.Check(<-first)
	awaitPing(t, target)
	if own := lock(target, "last", "mine"); own.Token != highest {
		t.Errorf("after the import: %+v", own)
	}
}

func makeLeader(t *testing.T, cluster *natstest.Cluster, nc *nats.Conn, wanted *natstest.Server) {
	natstest.WaitFor(t, wanted.NATS().Name()+" to lead", func() bool {
		if cluster.Leader("KV_locks") == wanted {
			return true
		}
		_, _ = nc.Request("$JS.API.STREAM.LEADER.STEPDOWN.KV_locks", fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, wanted.NATS().Name()), time.Second)
		return false
	})
}

func TestAReplicaThatCatchesUpAfterAnImportHasEveryLock(t *testing.T) {
	t.Parallel()
	const keys = 1200 // more than one batch
	from := natstest.Start(t).Connect()
	lockKeys(t, open(t, from, where), keys)
	slow, stalled, goOn := stall(export(t, from), keys)

	cluster := natstest.StartCluster(t)
	open(t, cluster.Connect(), where).Close()
	// The import must outlive the cut, so that spares the servers that lead, and the one that has its claim.
	leader := cluster.Servers[slices.IndexFunc(cluster.Servers, func(s *natstest.Server) bool { return s.NATS().JetStreamIsLeader() })]
	nc, imported := leader.Connect(), make(chan error, 1)
	makeLeader(t, cluster, nc, leader)
	stream := kit.Must(kit.Must(jetstream.New(nc)).Stream(t.Context(), "KV_locks"))
	go func() {
		_, err := kvlock.Import(t.Context(), nc, where, slow)
		imported <- err
	}()
	awaitStall(t, stalled, imported)
	hasClaim := kit.Must(stream.PushConsumer(t.Context(), "natslock-import")).CachedInfo().Cluster.Leader
	behind := cluster.Servers[slices.IndexFunc(cluster.Servers, func(s *natstest.Server) bool { return s != leader && s.NATS().Name() != hasClaim })]
	cluster.Isolate(behind)
	close(goOn)
	kit.Check(<-imported)
	cluster.Heal()

	makeLeader(t, cluster, nc, behind)
	if rival := lock(open(t, nc, where), "last", "rival"); rival.Reason != protocol.ReasonHeld {
		t.Errorf("a rival gets %+v", rival)
	}
}

func TestImportThatWasKilledDoesNotKeepTheNextOut(t *testing.T) {
	t.Parallel()
	from, server := natstest.Start(t).Connect(), natstest.Start(t)
	highest := lockKeys(t, open(t, from, where), 0)
	file, killed := export(t, from), server.Connect()
	_, err := kvlock.Import(t.Context(), killed, where, file.Before(0, killed.Close))
	kit.Fails(t, err, "grants nothing until the import is run again")
	kit.Must(kvlock.Import(t.Context(), server.Connect(), where, file))
	if own := lock(open(t, server.Connect(), where), "last", "mine"); own.Token != highest {
		t.Errorf("after the import: %+v", own)
	}
}

// fillWithCopies gives many keys the record of one held lock, which is far quicker than locking each.
func fillWithCopies(b *testing.B, nc *nats.Conn, keys int) {
	ctx, source := b.Context(), open(b, nc, where)
	lockKeys(b, source, 0)
	source.Close()
	held := kit.Must(kit.Must(kit.Must(jetstream.New(nc)).Stream(ctx, "KV_locks")).GetLastMsgForSubject(ctx, "$KV.locks.last"))
	claim := kit.Must(store.Mover{Store: kit.Must(store.New(nc, "locks", ""))}.Claim(ctx))
	defer claim.Release(ctx)
	kit.Check(claim.Close(ctx))
	importer := kit.Must(claim.BeginImport(ctx, 0))
	for i := range keys {
		kit.Check(importer.Add(ctx, fmt.Sprint("k", i), held.Data, time.Hour))
	}
	kit.Check(errors.Join(importer.Flush(ctx), claim.Reopen(ctx, "")))
}

// BenchmarkMove exports and imports 100,000 held locks, between servers in this process.
//
//	go test ./kvlock/internal/salvage -run '^$' -bench Move -benchtime 1x
func BenchmarkMove(b *testing.B) {
	const keys, target = 100_000, time.Minute
	from := natstest.Start(b).Connect()
	fillWithCopies(b, from, keys)
	file := kit.Must(os.Create(filepath.Join(b.TempDir(), "locks.export")))
	defer file.Close()
	timed := func(name string, move func() (kvlock.Moved, error)) {
		began := time.Now()
		moved := kit.Must(move())
		took := time.Since(began)
		if b.ReportMetric(took.Seconds(), name+"-s"); moved.Held != keys || took > target {
			b.Errorf("the %s moved %d locks in %v", name, moved.Held, took)
		}
	}
	for b.Loop() {
		to := natstest.Start(b).Connect()
		kit.Check(file.Truncate(0))
		kit.Must(file.Seek(0, io.SeekStart))
		timed("export", func() (kvlock.Moved, error) {
			return kvlock.Export(b.Context(), from, where, io.NewOffsetWriter(file, 0))
		})
		timed("import", func() (kvlock.Moved, error) {
			return kvlock.Import(b.Context(), to, where, kit.Must(kvlock.ReadExport(file)))
		})
	}
}

func TestImportKeepsToTheServersBatchSize(t *testing.T) {
	t.Parallel()
	const keys = 250
	from := natstest.Start(t).Connect()
	highest := lockKeys(t, open(t, from, where), keys)
	file := export(t, from)
	for _, limit := range []int{100, 1} {
		nc := natstest.Start(t, func(o *server.Options) { o.JetStreamLimits.MaxBatchSize = limit }).Connect()
		if moved := kit.Must(kvlock.Import(t.Context(), nc, where, file)); moved.Held != keys+1 {
			t.Errorf("it moved %+v", moved)
		}
		if own := lock(open(t, nc, where), "last", "mine"); own.Token != highest {
			t.Errorf("after the import: %+v", own)
		}
	}
}

func TestASetAndItsWaitingTicketGoOnAfterAMove(t *testing.T) {
	t.Parallel()
	from, to := natstest.Start(t).Connect(), natstest.Start(t).Connect()
	source, hour := open(t, from, where), protocol.MillisOf(time.Hour)
	held, awaited := protocol.EntriesOf("a", "b", "c"), protocol.EntriesOf("c", "d")
	before := source.Do(t.Context(), protocol.Request{Op: protocol.OpLock, Keys: held, Owner: "old", TTL: hour})
	if reply := source.Do(t.Context(), protocol.Request{Op: protocol.OpLock, Keys: awaited, Owner: "new", Wait: hour, Ticket: true}); reply.Result != protocol.ResultPending {
		t.Fatalf("the ticket is %s: %v", reply.Result, reply.Error)
	}
	kit.Must(kvlock.Import(t.Context(), to, where, export(t, from)))

	target := open(t, to, where)
	for _, op := range []protocol.Op{protocol.OpRenew, protocol.OpUnlock} {
		if reply := target.Do(t.Context(), protocol.Request{Op: op, Keys: held, Lease: before.Lease}); reply.Token != before.Token || reply.Token == 0 {
			t.Fatalf("%s of the token %d: %+v", op, before.Token, reply)
		}
	}
	after := target.Do(t.Context(), protocol.Request{Op: protocol.OpAwait, Keys: awaited, Owner: "new"})
	if after.Token <= before.Token || after.Grants[0].Previous.Owner != "old" {
		t.Errorf("after the token %d, the ticket got %+v", before.Token, after)
	}
}
