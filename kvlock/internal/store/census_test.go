package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/test/natstest"
	kit "github.com/natslock/natslock/test/testkit"
)

func counted(t *testing.T, s *Store) *count {
	found, last, err := s.fetchWithCensus(t.Context())
	kit.Check(err)
	return kit.Must(s.countBucket(t.Context(), found, last))
}

func TestACensusLosesNoValueThatIsWrittenMeanwhile(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	s, reader := openStore(t, cluster.Servers[0].Connect()), openStore(t, cluster.Servers[1].Connect())
	const keys = 8
	var writers sync.WaitGroup
	stop, last := make(chan struct{}), make([]uint64, keys)
	for i := range keys {
		writers.Go(func() {
			for n := 0; ; n++ {
				writeInTurn(t, s, fmt.Sprint("idle-", i, "-", n), day)
				last[i] = kit.Must(s.Write(t.Context(), Write{Key: fmt.Sprint("busy-", i), Value: []byte("held"), Expect: last[i], TTL: day}))
				select {
				case <-stop:
					return
				case <-time.After(20 * time.Millisecond):
				}
			}
		})
	}
	for range 4 {
		c := counted(t, s)
		if on, leader := c.consumer.Cluster.Leader, c.stream.CachedInfo().Cluster.Leader; on != leader {
			t.Errorf("the count read %s, and %s leads", on, leader)
		}
		kit.Check(c.storeCensus(t.Context()))
	}
	close(stop)
	writers.Wait()
	known, values := kit.Must(reader.censusAsOf(t.Context(), reader.state.Load(), time.Now())), 0
	kit.Check(reader.RecordsAfter(t.Context(), 0, func(v Stored) {
		if values++; len(v.Value) == 0 {
			t.Errorf("%s is ruled out", v.Name)
		}
	}))
	if values < 2*keys || known.storedShards() != censusShards {
		t.Errorf("%d values were checked against %d shards", values, known.storedShards())
	}
}

func TestACountThatACrashHasOvertakenIsNotStored(t *testing.T) {
	t.Parallel()
	single := natstest.Start(t)
	s := openStore(t, single.Connect())
	writeInTurn(t, s, "held", day)
	c := counted(t, s)
	single.Crash()
	lastMessage(t, s, "held")
	if err := c.storeCensus(t.Context()); err == nil || lastMessage(t, s, censusPrefix+"0") != nil {
		t.Errorf("the census was stored, with %v", err)
	}
}

func TestOfTwoSweepsAtOnceOnlyOneStoresItsCensus(t *testing.T) {
	t.Parallel()
	nc := natstest.Start(t).Connect()
	slow, fast := openStore(t, nc), openStore(t, nc)
	granted := writeInTurn(t, slow, "k", day)
	c := counted(t, slow)
	kit.Must(fast.Write(t.Context(), Write{Key: "k", Expect: granted, TTL: time.Second}))
	kit.Check(fast.takeCensus(t.Context()))
	if err := c.storeCensus(t.Context()); !errors.Is(err, errOtherSweep) {
		t.Errorf("the older count gave %v", err)
	}
	if !kit.Must(slow.trustedCensus(t.Context(), slow.state.Load())).rulesOut(granted) {
		t.Error("the grant is no longer ruled out")
	}
}

func TestSweepsGoOnAfterTheCensusWasPurgedByHand(t *testing.T) {
	t.Parallel()
	s := openStore(t, natstest.Start(t).Connect())
	writeInTurn(t, s, "held", day)
	kit.Check(errors.Join(s.takeCensus(t.Context()), s.takeCensus(t.Context())))
	kit.Check(s.state.Load().stream.Purge(t.Context(), jetstream.WithPurgeSubject(s.keyPrefix+censusPrefix+"*")))
	_ = s.takeCensus(t.Context()) // this one may find its copy wrong
	kit.Check(s.takeCensus(t.Context()))
	expectValue(t, s, "held", day.String())
}

func TestAFileThatTheServerCannotReadIsNotTakenForTheBucketsEnd(t *testing.T) {
	t.Parallel()
	single := natstest.Start(t)
	s := openStore(t, single.Connect())
	writeInTurn(t, s, "first", day)
	filler := fillBlockFile(t, s, 0)
	writeInTurn(t, s, "held", day)
	fillBlockFile(t, s, filler)
	single.Restart() // which empties its cache
	lastMessage(t, s, "filler")
	file := kit.Must(filepath.Glob(filepath.Join(single.StoreDir(), "jetstream/*/streams/KV_*/msgs/*.blk")))[1]
	kit.Check(errors.Join(os.Rename(file, file+".away"), os.Mkdir(file, 0o700)))

	kit.Fails(t, s.takeCensus(t.Context()), "cannot read")
	kit.Fails(t, s.Values(t.Context(), func(Stored) {}), "cannot read")
	kit.Check(errors.Join(os.Remove(file), os.Rename(file+".away", file)))
	expectValue(t, openStore(t, s.nc), "held", day.String())
}

func TestACensusThatCannotBeReadDuringAnOutageIsNotTrusted(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	s := openStore(t, cluster.Servers[0].Connect())
	cluster.Servers[1].Stop()
	cluster.Servers[2].Stop()
	natstest.WaitFor(t, "the server to say that it has no leader", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_ = s.ReadCensus(ctx)
		return s.state.Load().census.Load().frozen
	})
	s.state.Load().census.forget()
	if _, err := s.trustedCensus(t.Context(), s.state.Load()); !hasCode(err, codeNoLeader) {
		t.Errorf("an empty copy gave %v", err)
	}
}
