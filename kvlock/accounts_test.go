package kvlock_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/kvlock/natstest"
	"github.com/natslock/natslock/protocol"
)

// hostedAccount returns the options of a server in operator mode, as hosted NATS runs, and a login to an account with these tiers.
func hostedAccount(tiers jwt.JetStreamTieredLimits) (natstest.Option, nats.Option) {
	operator, system, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	limited := jwt.NewAccountClaims(must(account.PublicKey()))
	limited.Limits.JetStreamTieredLimits = tiers
	resolver := &server.MemAccResolver{}
	for _, claims := range []*jwt.AccountClaims{jwt.NewAccountClaims(must(system.PublicKey())), limited} {
		_ = resolver.Store(claims.Subject, must(claims.Encode(operator))) // in memory, it cannot fail
	}
	login := nats.UserJWTAndSeed(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), string(must(user.Seed())))
	return func(o *server.Options) {
		o.TrustedKeys, o.SystemAccount, o.AccountResolver = []string{must(operator.PublicKey())}, must(system.PublicKey()), resolver
	}, login
}

var unlimited = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit}

// lockMany takes the locks all at once.
func (l *locker) lockMany(count int, request func(i int) protocol.Request) {
	l.t.Helper()
	c := l.connect()
	var grants []messages
	for i := range count {
		c.Pace(l.t.Context())
		grants = append(grants, c.send(request(i)))
	}
	for _, grant := range grants {
		succeeded(l.t, grant.next())
	}
}

func TestAnAccountWithOnlyAnR1TierGetsOneReplica(t *testing.T) {
	t.Parallel()
	hosted, login := hostedAccount(jwt.JetStreamTieredLimits{"R1": unlimited})
	nc := natstest.StartCluster(t, hosted).Connect(login)
	a := open(t, nc, kvlock.Options{})
	a.must(queue("k", "me"))
	equal(t, "replicas", a.Bucket().Replicas, 1)
	equal(t, "warned", a.logged("has one replica"), true)

	err := start(t, nc, kvlock.Options{Bucket: "three", Replicas: 3}).ready()
	isUnusable(t, err, "3 replicas", "account")
}

func TestALargeBucketIsListedInAnAccountWithOnlyAnR3Tier(t *testing.T) {
	t.Parallel()
	hosted, login := hostedAccount(jwt.JetStreamTieredLimits{"R3": unlimited})
	a := open(t, natstest.StartCluster(t, hosted).Connect(login), kvlock.Options{})
	a.lockMany(800, func(i int) protocol.Request { return queue(fmt.Sprint(i, strings.Repeat("é", 250)), "bulk") })
	a.must(queue("mine", "me"))
	equal(t, "listed", a.pages(protocol.Request{Prefix: "mine"}), "mine")
}

func TestListAndWatchKeepToTheServersMaxRequestBatch(t *testing.T) {
	t.Parallel()
	const locks = 6000
	a := open(t, natstest.Start(t, func(o *server.Options) { o.JetStreamLimits.MaxRequestBatch = 100 }).Connect(), kvlock.Options{})
	a.lockMany(locks, func(i int) protocol.Request { return queue(fmt.Sprint("key", i), "bulk") })
	equal(t, "listed", strings.Count(a.pages(protocol.Request{Limit: protocol.MaxListLimit}), "key"), locks)

	events := a.connect().send(protocol.Request{Op: protocol.OpWatch, Prefix: "key599"})
	succeeded(t, events.next())
	a.must(unlock("key5999", "bulk"))
	equal(t, "event", events.next().Key, "key5999")
}
