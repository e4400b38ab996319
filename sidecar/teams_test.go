package sidecar_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar"
	"github.com/natslock/natslock/sidecar/client"
	"github.com/natslock/natslock/sidecar/diagnosis"
	"github.com/natslock/natslock/test/natstest"
	"github.com/natslock/natslock/test/sidecartest"
	kit "github.com/natslock/natslock/test/testkit"
)

// tokenMark is in every token here.
const tokenMark = "0pen-sesame-"

const (
	meRead, meLock, meOperate = tokenMark + "me-read", tokenMark + "me-lock", tokenMark + "me-operate"
	otherLock, meInB          = tokenMark + "other", tokenMark + "me-in-b"

	otherLine  = "other a lock " + otherLock + "\n"
	teamTokens = "me a read " + meRead + "\nme a lock " + meLock + "\nme a operate " + meOperate + "\nme b operate " + meInB + "\n" + otherLine
)

// teams is a sidecar with the further buckets a and b.
type teams struct {
	*sidecartest.Sidecar
	tokensFile string
}

func withFurther(c *sidecar.Config) { c.Further = []sidecar.Further{{Name: "a"}, {Name: "b"}} }

func startTeams(t *testing.T, options ...sidecartest.Option) teams {
	t.Helper()
	file := kit.File(t, "tokens", teamTokens)
	withFile := func(c *sidecar.Config) { c.APITokensFile = file }
	return teams{start(t, append([]sidecartest.Option{withFurther, sidecartest.WithAPI(t), withFile}, options...)...), file}
}

func (s teams) socket(bucket string) string { return protocol.BucketSocket(s.Socket, bucket) }

func (s teams) api(token string) kit.API { return kit.API{URL: s.APIURL(), Token: token} }

func (s teams) awaitLog(t *testing.T, text string) {
	t.Helper()
	natstest.WaitFor(t, "the log to say "+text, func() bool { return strings.Contains(s.Log(), text) })
}

// opened is a response whose body is closed when the test ends.
type opened struct{ *http.Response }

// open sends a request whose answer may take long.
func (s teams) open(t *testing.T, token, method, path, body string) <-chan opened {
	answer, request := make(chan opened, 1), s.api(token).NewRequest(t, method, path, body)
	request.Close = true
	go func() {
		if response, err := http.DefaultClient.Do(request); err == nil { //nolint:bodyclose // the test's end closes it
			answer <- opened{response}
		}
		close(answer)
	}()
	return answer
}

func TestStatusHistoryAndLogNameTheCaller(t *testing.T) {
	t.Parallel()
	s := startTeams(t)
	for _, key := range []string{"unlocked", "forced", "own"} {
		s.api(otherLock).Post(t, "lock", `{"key":"`+key+`","owner":"job"}`).Is("success")
	}
	s.api(otherLock).Post(t, "lock", `{"key":"own","owner":"wf","ticket":true,"wait_ms":60000}`).Is("pending")
	if status := kit.Ask(t, s.socket("a"), kit.Status("own")); status.Holders[0].Caller != "other" || status.Waiters[0].Caller != "other" {
		t.Errorf("got %s", status.Raw)
	}
	s.api(meOperate).Post(t, "unlock", `{"key":"unlocked","owner":"job"}`).Is("success")
	s.api(meOperate).Post(t, "force_unlock", `{"key":"forced","all":true}`).Is("success")
	s.api(meOperate).Post(t, "cancel", `{"key":"own","owner":"wf"}`).Is("success")
	s.api(otherLock).Post(t, "unlock", `{"key":"own","owner":"job"}`).Is("success")
	var entries []protocol.Entry
	natstest.WaitFor(t, "the history", func() bool {
		entries = s.api(meRead).Post(t, "history", "{}").Entries
		return len(entries) == 7
	})
	for _, e := range entries {
		byMe := e.Event == protocol.EventGaveUp || e.Event == protocol.EventEnded && e.Key != "own"
		if e.Caller != "other" || strings.HasPrefix(e.By, "me via HTTP from 127.0.0.1") != byMe || !byMe && e.By != "" {
			t.Errorf("got %+v", e)
		}
	}
	if log := s.Log(); strings.Count(log, `by="me via HTTP`) != 3 || strings.Count(log, "level=WARN") != 3 {
		t.Errorf("want three warnings that name the caller")
	}
	kit.AwaitMetric(t, s.HTTPAddr(), `natslock_grants_ended_total{bucket="a",how="released"}`, 2)
	kit.AwaitMetric(t, s.HTTPAddr(), `natslock_grants_ended_total{bucket="b",how="released"}`, 0)
}

func TestTakingALineOutEndsItsWaitsAndWatches(t *testing.T) {
	t.Parallel()
	s := startTeams(t)
	holder := kit.Dial(t, s.socket("a"))
	holder.Ask(`{"op":"lock","key":"k","lease":"l","ttl_ms":600000}`).Is("success")
	const wait = `{"key":"k","wait_ms":600000}`
	gone, stays := s.open(t, otherLock, "POST", "/v1/lock", wait), s.open(t, meLock, "POST", "/v1/lock", wait)
	watch, watchOfB := <-s.open(t, otherLock, "GET", "/v1/watch", ""), <-s.open(t, meInB, "GET", "/v1/watch", "")
	kit.AwaitMetric(t, s.HTTPAddr(), `natslock_waiters{bucket="a"}`, 2)

	kit.Check(os.WriteFile(s.tokensFile, []byte(strings.Replace(teamTokens, otherLine, "other a "+otherLock+" lock", 1)), 0o600))
	s.awaitLog(t, "line 5: the role must be")
	kit.AwaitMetric(t, s.HTTPAddr(), "natslock_tokens_file_refused", 1)
	s.api(otherLock).Get(t, "/v1/status?key=k").Is("success", `"waiter_count":2`)

	kit.Check(os.WriteFile(s.tokensFile, []byte(strings.Replace(teamTokens, otherLine, "new b read "+tokenMark+"newcomer", 1)), 0o600))
	kit.ReadAnswer(t, (<-gone).Response).Has(http.StatusUnauthorized, "unauthorized", "withdrawn")
	kit.Contains(t, string(kit.Must(io.ReadAll(watch.Body))), "success")
	s.api(otherLock).Get(t, "/v1/health").Is("unauthorized")
	s.api(tokenMark+"newcomer").Get(t, "/v1/health").Is("success", `"bucket":"b"`)
	kit.AwaitMetric(t, s.HTTPAddr(), "natslock_tokens_file_refused", 0)

	holder.Ask(kit.Unlock("k", "l")).Is("success")
	kit.ReadAnswer(t, (<-stays).Response).Is("success")
	kit.Ask(t, s.socket("b"), kit.Lock("of-b", "l")).Is("success")
	for events := bufio.NewScanner(watchOfB.Body); !strings.Contains(events.Text(), "of-b"); kit.Lacks(t, events.Text(), `"k"`) {
		if !events.Scan() {
			t.Fatal("the watch of a caller that stays has ended")
		}
	}
	kit.Lacks(t, s.Log(), tokenMark)
}

func TestWrongTokensAreSlowedAndARightOneIsNot(t *testing.T) {
	t.Parallel()
	s := startTeams(t)
	const guesses = 40
	answers, began := make(chan time.Duration, guesses), time.Now()
	for i := range guesses {
		answer := s.open(t, fmt.Sprint("a-wrong-token-number-", i), "GET", []string{"/v1/health", "/v1/no-such-op"}[i%2], "")
		go func() {
			<-answer
			answers <- time.Since(began)
		}()
	}
	s.api(meLock).Get(t, "/v1/health").Is("success")
	quick := 0
	for range guesses {
		if <-answers < time.Second {
			quick++
		}
	}
	if quick > 6 {
		t.Errorf("%d wrong tokens were answered within a second", quick)
	}
}

func TestOneBucketsFloodLeavesTheOthersTheirLimits(t *testing.T) {
	t.Parallel()
	const limit = 8
	s := startTeams(t, func(c *sidecar.Config) { c.MaxRequests, c.MaxConnections = limit, limit })
	kit.Ask(t, s.socket("a"), `{"op":"lock","key":"k","ttl_ms":600000}`).Is("success")
	kit.AwaitMetric(t, s.HTTPAddr(), `natslock_connections{bucket="a"}`, 0)
	for i := range limit {
		kit.Dial(t, s.socket("a"))
		s.open(t, meLock, "POST", "/v1/lock", `{"key":"k","wait_ms":600000}`)
		kit.AwaitMetric(t, s.HTTPAddr(), `natslock_waiters{bucket="a"}`, i+1)
	}
	kit.Dial(t, s.socket("a")).Next().Is("overloaded", "connections")
	s.api(meLock).Get(t, "/v1/health").Is("overloaded", "HTTP connections")
	kit.Request(t, natstest.Connect(t, s.URL), "natslock.v1.a.status", `{"key":"k"}`).Is("overloaded", "open requests")

	s.api(meInB).Post(t, "lock", `{"key":"k"}`).Is("success")
	kit.Ask(t, s.Socket, kit.Lock("k", "l")).Is("success")
	kit.AwaitMetric(t, s.HTTPAddr(), `natslock_budget_used_bytes{bucket="b"}`, 0)
	kit.AwaitMetric(t, s.HTTPAddr(), `natslock_budget_bytes{bucket="b"}`, 40<<20)
}

func TestNoticesAndWebhooksStayInTheirBucket(t *testing.T) {
	t.Parallel()
	ofMain, ofA := kit.NewReceiver(t, nil), kit.NewReceiver(t, nil)
	s := startTeams(t, func(c *sidecar.Config) {
		c.NotifyAllow, c.NotifyAuthorization, c.Further[0].NotifyAllow = ofMain.URL, "Bearer of-main", ofA.URL
	})
	for _, c := range []struct{ socket, field, why string }{
		{s.socket("a"), `"notify_subject":"natslock.ready.x"`, "under natslock.notice.a."},
		{s.socket("a"), `"notify_subject":"natslock.notice.b.x"`, "under natslock.notice.a."},
		{s.socket("a"), `"notify_subject":"natslock.notice.ab.x"`, "under natslock.notice.a."},
		{s.Socket, `"notify_subject":"natslock.notice.a.x"`, "under natslock.ready."},
		{s.socket("a"), kit.NotifyURL(ofMain.URL), "no prefix"},
		{s.socket("b"), kit.NotifyURL(ofMain.URL), "no webhook"},
		{s.Socket, kit.NotifyURL(ofA.URL), "no prefix"},
	} {
		kit.Ask(t, c.socket, kit.Ticket("k", "wf", c.field)).Is("invalid_request", c.why)
	}
	nc := natstest.Connect(t, s.URL)
	notices := kit.Must(nc.SubscribeSync("natslock.notice.a.x"))
	kit.Check(nc.Flush())
	a := kit.Dial(t, s.socket("a"))
	a.Ask(kit.Lock("k", "l")).Is("success")
	a.Ask(kit.Ticket("k", "wf", `"notify_subject":"natslock.notice.a.x"`, kit.NotifyURL(ofA.URL))).Is("pending")
	a.Ask(kit.Unlock("k", "l")).Is("success")
	kit.Contains(t, string(kit.Must(notices.NextMsg(kit.Patience)).Data), `"wf"`)
	kit.Lacks(t, fmt.Sprint(ofA.Next()), "of-main")
}

// startWithUnsafeMain returns teams whose main bucket is unsafe, and whose NATS user may not publish on some subjects.
func startWithUnsafeMain(t *testing.T, subjects ...string) (teams, *natstest.Server) {
	store := natstest.Start(t, func(o *server.Options) {
		denied := &server.Permissions{Publish: &server.SubjectPermission{Deny: subjects}}
		o.Users, o.NoAuthUser = []*server.User{{Username: "u", Password: "p", Permissions: denied}}, "u"
	})
	kit.Must(kit.Must(jetstream.New(store.Connect())).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "locks"}))
	return startTeams(t, sidecartest.OnURL(store.URL())), store
}

func TestAnUnsafeOrDeniedBucketStopsNoOtherAndShowsItNoKey(t *testing.T) {
	t.Parallel()
	s, _ := startWithUnsafeMain(t, "$KV.b.hush")
	kit.Ask(t, s.Socket, kit.Lock("k", "l")).Is("unavailable", "allow_msg_ttl")
	kit.Ask(t, s.socket("a"), kit.Lock("k", "l")).Is("success")
	kit.AwaitReadyz(t, s.HTTPAddr(), http.StatusOK)
	if status, why := kit.Get(s.HTTPAddr(), "/readyz/locks"); status != http.StatusServiceUnavailable || !strings.Contains(why, "allow_msg_ttl") {
		t.Errorf("got %d %s", status, why)
	}
	kit.AwaitMetric(t, s.HTTPAddr(), "natslock_ready", 0)
	kit.AwaitMetric(t, s.HTTPAddr(), `natslock_ready{bucket="a"}`, 1)

	kit.Dial(t, s.socket("b")).Send(kit.Lock("hush", "l") + "\n")
	s.awaitLog(t, "$KV.b.hush")
	kit.Lacks(t, kit.Ask(t, s.Socket, kit.Lock("k", "l")).Is("unavailable").Raw, "hush")
}

func TestADeniedReplyIsNotShownToTheMainBucket(t *testing.T) {
	t.Parallel()
	s, store := startWithUnsafeMain(t, "_INBOX.hush")
	kit.Check(store.Connect().PublishRequest("natslock.v1.a.status", "_INBOX.hush", []byte(`{"key":"k"}`)))
	s.awaitLog(t, "_INBOX.hush")
	kit.Lacks(t, kit.Ask(t, s.Socket, kit.Lock("k", "l")).Is("unavailable").Raw, "hush")
}

func TestABucketThatWasUnsafeAtTheStartIsServedOnceItIsMended(t *testing.T) {
	t.Parallel()
	s, store := startWithUnsafeMain(t)
	kit.Check(kit.Must(jetstream.New(store.Connect())).DeleteKeyValue(t.Context(), "locks"))
	kit.AwaitMetric(t, s.HTTPAddr(), "natslock_ready", 1)
	kit.Request(t, store.Connect(), "natslock.v1.locks.lock", kit.Lock("k", "l")).Is("success")
}

func TestClientsFindTheirBucketAndNeverAnother(t *testing.T) {
	t.Parallel()
	group := os.Getegid()
	if other := 4242; os.Chown(t.TempDir(), -1, other) == nil { // root may, unless its user namespace lacks that group
		group = other
	}
	further := []sidecar.Further{{Name: "a", SocketGroup: strconv.Itoa(group)}, {Name: "b"}}
	s := startTeams(t, func(c *sidecar.Config) { c.Further = further })
	if info := kit.Must(os.Stat(s.socket("a"))); int(info.Sys().(*syscall.Stat_t).Gid) != group || info.Mode().Perm() != 0o660 {
		t.Errorf("the socket has %v, %+v", info.Mode(), info.Sys())
	}
	for _, bucket := range []string{"locks", "a", "b"} {
		c := kit.Must(client.DialBucket(t.Context(), s.Socket, bucket))
		kit.Must(c.Acquire(t.Context(), "k", client.Options{}))
		c.Close()
	}
	kit.Check(os.Symlink(s.socket("b"), s.socket("c")))
	for _, bucket := range []string{"c", "d", "natslock", "../a"} {
		if _, err := client.DialBucket(t.Context(), s.Socket, bucket); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("the bucket %s gives %v", bucket, err)
		}
	}
	_, err := diagnosis.AskPort(t.Context(), s.socket("a"))
	kit.Fails(t, err, "only the owner of the data directory")

	c := kit.Must(client.DialBucket(t.Context(), s.Socket, "a"))
	defer c.Close()
	s.Stop()
	without := sidecartest.Start(t, func(c *sidecar.Config) { c.Socket = s.Socket })
	_, err = c.Acquire(t.Context(), "k", client.Options{})
	kit.Fails(t, err, `does not serve the bucket "a"`)
	kit.Ask(t, without.Socket, kit.Lock("k", "l")).Is("success")
}

func TestTheDiskGuardCoversEachBucket(t *testing.T) {
	t.Parallel()
	var config sidecar.Config
	s := startTeams(t, func(c *sidecar.Config) { config = *c })
	grant := kit.Ask(t, s.socket("b"), kit.Lock("k", "l")).Is("success")
	natstest.WaitFor(t, "the mark to follow", func() bool {
		mark, _ := os.ReadFile(filepath.Join(config.DataDir, "marks", "$G", "b"))
		return strings.Contains(string(mark), fmt.Sprint(grant.Token/64))
	})
	s.Stop()
	kit.Check(os.RemoveAll(filepath.Join(config.DataDir, "jetstream", "$G", "streams", "KV_b")))
	_, err := sidecar.Start(config)
	kit.Fails(t, err, "damaged", "recover --bucket b")
	config.Further = nil // as in a shell that lacks the sidecar's settings
	kit.Fails(t, sidecar.CheckDataDir(config), "recover --bucket b")
	_, err = sidecar.Export(t.Context(), config, io.Discard, false)
	kit.Fails(t, err, "damaged")
	for _, r := range kit.Must(sidecar.Recover(t.Context(), config, sidecar.RebuildIfDamaged)) {
		if rebuilt := r.OldFiles != ""; rebuilt != strings.HasSuffix(r.Dir, "KV_b") {
			t.Errorf("got %+v", r)
		}
	}
	s.Restart()
	if next := kit.Ask(t, s.socket("b"), kit.Lock("k", "m")).Is("success"); next.Token <= grant.Token {
		t.Errorf("the token fell from %d to %d", grant.Token, next.Token)
	}
}

func TestRecoverFindsABucketWithNoMarkAndLeavesOtherPeoplesAlone(t *testing.T) {
	t.Parallel()
	var config sidecar.Config
	s := startTeams(t, func(c *sidecar.Config) { config = *c })
	kit.Must(kit.Must(jetstream.New(natstest.Connect(t, s.URL))).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "settings"}))
	s.Stop()
	kit.Check(os.RemoveAll(filepath.Join(config.DataDir, "marks")))
	config.Further = nil
	var found []string
	for _, r := range kit.Must(sidecar.Recover(t.Context(), config, sidecar.RebuildNever)) {
		found = append(found, filepath.Base(r.Dir))
	}
	if got := strings.Join(found, " "); got != "KV_a KV_b KV_locks" {
		t.Errorf("found %s", got)
	}
}
