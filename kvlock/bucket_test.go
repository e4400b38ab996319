package kvlock_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/test/natstest"
)

func (l *locker) settings() jetstream.StreamConfig {
	return must(l.js().Stream(l.t.Context(), stream)).CachedInfo().Config
}

func TestAnUnsafeBucketIsRefusedByName(t *testing.T) {
	a, _, _ := pair(t)
	for setting, spoil := range map[string]func(*jetstream.StreamConfig){
		"allow_msg_ttl":             func(c *jetstream.StreamConfig) { c.AllowMsgTTL = false },
		"subject_delete_marker_ttl": func(c *jetstream.StreamConfig) { c.SubjectDeleteMarkerTTL = time.Minute },
		"history":                   func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 5 },
		"max_age":                   func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour },
		"max_bytes":                 func(c *jetstream.StreamConfig) { c.MaxBytes = 1 << 20 },
		"discard is old":            func(c *jetstream.StreamConfig) { c.MaxBytes, c.Discard = 64<<20, jetstream.DiscardOld },
		"max_msgs":                  func(c *jetstream.StreamConfig) { c.MaxMsgs = 1000 },
		"max_msg_size":              func(c *jetstream.StreamConfig) { c.MaxMsgSize = 1000 },
		"discard_new_per_subject":   func(c *jetstream.StreamConfig) { c.DiscardNewPerSubject = true },
		"memory":                    func(c *jetstream.StreamConfig) { c.Storage = jetstream.MemoryStorage },
		"async": func(c *jetstream.StreamConfig) {
			c.PersistMode, c.AllowAtomicPublish = jetstream.AsyncPersistMode, false
		},
		"allow_direct": func(c *jetstream.StreamConfig) { c.AllowDirect = true },
		"retention":    func(c *jetstream.StreamConfig) { c.Retention = jetstream.InterestPolicy },
		"sources":      func(c *jetstream.StreamConfig) { c.Sources = []*jetstream.StreamSource{{Name: "other"}} },
		"subjects":     func(c *jetstream.StreamConfig) { c.Subjects = append(c.Subjects, "more") },
		"no_ack":       func(c *jetstream.StreamConfig) { c.NoAck = true },
		"republish":    func(c *jetstream.StreamConfig) { c.RePublish = nil },
	} {
		config := a.settings()
		config.Name, config.Subjects = "KV_spoilt", []string{"$KV.spoilt.>"}
		config.RePublish = &jetstream.RePublish{Source: "$KV.spoilt.>", Destination: "natslock.hint.spoilt.id.>"}
		spoil(&config)
		must(a.js().CreateStream(t.Context(), config))

		l := start(t, a.nc, kvlock.Options{Bucket: "spoilt"})
		failed(t, l.do(queue("k", "early")), protocol.CodeUnavailable, setting)
		err := l.ready()
		if !errors.Is(err, kvlock.ErrUnusable) || !strings.Contains(err.Error(), "spoilt") || !strings.Contains(err.Error(), setting) {
			t.Errorf("%s: got %v", setting, err)
		}
		failed(t, l.do(lock("k", "me")), protocol.CodeUnavailable, setting)
		equal(t, setting+": findings", len(must(kvlock.Inspect(t.Context(), a.nc, kvlock.Options{Bucket: "spoilt"})).Unsafe), 1)
		equal(t, "deleting", a.js().DeleteStream(t.Context(), config.Name), nil)
	}
}

func TestABucketThatTurnsUnsafeIsNotUsedUntilItIsMended(t *testing.T) {
	a, _, _ := pair(t)
	safe, unsafe := a.settings(), a.settings()
	unsafe.MaxAge = time.Hour
	must(a.js().UpdateStream(t.Context(), unsafe))
	natstest.WaitFor(t, "the change to be seen", func() bool { return a.Ping(t.Context()) != nil })
	failed(t, a.do(lock("k", "me")), protocol.CodeUnavailable, "max_age")
	must(a.js().UpdateStream(t.Context(), safe))
	a.must(queue("k", "me"))
}

func TestWrongOptionsAreRefused(t *testing.T) {
	t.Parallel()
	nc := natstest.Start(t).Connect()
	for text, options := range map[string]kvlock.Options{
		"bucket": {Bucket: "a.b"}, "domain": {Domain: "*"}, "1 to 5": {Replicas: 6}, "no cluster": {Replicas: 3},
	} {
		if _, err := kvlock.Open(t.Context(), nc, options); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%+v: got %v, want an error with %q", options, err, text)
		}
	}
	_, err := kvlock.Inspect(t.Context(), nc, kvlock.Options{})
	equal(t, "no bucket was created", errors.Is(err, kvlock.ErrNoBucket), true)
}

func TestTokensRiseAndWaitersAreServedOverADeletedBucket(t *testing.T) {
	a, b, _ := pair(t)
	before := a.must(lock("k", "holder"))
	waiter := b.connect().send(queue("k", "waiter"))
	a.awaitWaiters("k", 1)
	equal(t, "deleting", a.js().DeleteStream(t.Context(), stream), nil)
	equal(t, "the token rose", succeeded(t, waiter.next()).Token > before.Token, true)
	natstest.WaitFor(t, "a warning", func() bool { return a.logged("created anew") })
}

func TestARestoredStoreStopsTheGranting(t *testing.T) {
	a, _, server := pair(t)
	backup := t.TempDir()
	server.Stop()
	equal(t, "backing up", os.CopyFS(backup, os.DirFS(server.StoreDir())), nil)
	server.Restart()
	for range 5 {
		a.must(queue("k", "me"))
		natstest.WaitFor(t, "the unlock", func() bool { return a.do(unlock("k", "me")).Result == protocol.ResultSuccess })
	}
	server.Stop()
	equal(t, "restoring", errors.Join(os.RemoveAll(server.StoreDir()), os.CopyFS(server.StoreDir(), os.DirFS(backup))), nil)
	server.Restart()

	failed(t, a.do(queue("other", "me")), protocol.CodeUnavailable, "gone back")
	equal(t, "ready", a.Ping(t.Context()) == nil, false)
	equal(t, "logged", a.logged("gone back"), true)
}

func TestARecordThatCannotBeReadIsLeftAloneUntilItIsDeleted(t *testing.T) {
	a, _, _ := pair(t)
	kv := must(a.js().KeyValue(t.Context(), "locks"))
	for key, value := range map[string]string{"newer": `{"v":2}`, "junk": "hello"} {
		must(kv.PutString(t.Context(), key, value))
		failed(t, a.do(lock(key, "me")), protocol.CodeInternal, "cannot be read")
		equal(t, "value", string(must(kv.Get(t.Context(), key)).Value()), value)
	}
	equal(t, "logged", a.logged("key=junk"), true)
	equal(t, "list", a.pages(protocol.Request{}), "")
	equal(t, "deleting", kv.Delete(t.Context(), "junk"), nil)
	a.must(lock("junk", "me"))
}

func TestALeafLocksInTheHubsBucketAndNotInItsOwn(t *testing.T) {
	t.Parallel()
	hub := natstest.StartHub(t, natstest.Domain("hub"))
	leaf, uplink := natstest.StartLeaf(t, hub, natstest.Domain("site"))
	atHub, local := open(t, hub.Connect(), kvlock.Options{}), open(t, leaf.Connect(), kvlock.Options{})
	remote := open(t, leaf.Connect(), kvlock.Options{Domain: "hub"})
	equal(t, "domains", atHub.Domain()+local.Domain()+remote.Domain(), "hubsitehub")

	atHub.must(lock("k", "hub"))
	waiter := remote.connect().send(queue("k", "remote"))
	atHub.awaitWaiters("k", 1)
	local.must(lock("k", "site"))
	local.must(unlock("k", "site"))
	equal(t, "holder", remote.status("k").Holders[0].Owner, "hub")
	atHub.must(unlock("k", "hub"))
	equal(t, "previous", succeeded(t, waiter.next()).Previous.Owner, "hub")

	uplink.Cut()
	natstest.WaitFor(t, "the cut to show", func() bool { return remote.Ping(context.Background()) != nil })
	equal(t, "the site's own bucket", local.Ping(t.Context()), nil)
}

func TestTwoBucketsOfOneNameAreToldApart(t *testing.T) {
	a, b, server := pair(t)
	other := open(t, natstest.Start(t).Connect(), kvlock.Options{})
	inspected := must(kvlock.Inspect(t.Context(), a.nc, kvlock.Options{}))
	equal(t, "the id's length", len(inspected.ID), 8)
	equal(t, "the id at another locker", b.Bucket().ID, inspected.ID)
	equal(t, "another bucket has the same id", other.Bucket().ID == inspected.ID, false)
	equal(t, "the server", inspected.Leader, server.NATS().Name())
	equal(t, "created lately", time.Since(inspected.Created) < patience, true)
}
