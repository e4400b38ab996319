package doctor

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/sidecar/connect"
)

// leastToSurviveALoss is the fewest replicas that keep a majority when one is lost.
const leastToSurviveALoss = 3

// storeView is what JetStream says of the bucket.
type storeView struct {
	info   kvlock.BucketInfo
	domain string
	err    error
}

func inspect(ctx context.Context, p Patient) storeView {
	ctx, cancel := context.WithTimeout(ctx, askWithin)
	defer cancel()
	info, err := kvlock.Inspect(ctx, p.Conn, kvlock.Options{Bucket: p.Bucket, Domain: p.Domain})
	if last := p.Conn.LastError(); err != nil && errors.Is(connect.Explain(last), connect.ErrRefused) {
		err = connect.Explain(last)
	}
	return storeView{info, cmp.Or(info.Domain, p.Domain), err}
}

func (s storeView) findings(ctx context.Context, p Patient) []Finding {
	servers := callRoll(ctx, p.Conn, s.domain, s.info.Replicas)
	findings := []Finding{judgeVersions(p.Conn.ConnectedServerName(), p.Conn.ConnectedServerVersion(), servers)}
	switch {
	case errors.Is(s.err, connect.ErrRefused):
		return append(findings, JetStream.Is(Unchecked, "%v", s.err).So("Log in as the sidecar's NATS user."))
	case errors.Is(s.err, kvlock.ErrNoBucket):
		return append(findings, JetStream.Is(OK, "it answers"), Bucket.Is(Failed, "there is no bucket %s", p.Bucket).
			So("A sidecar creates it when it starts. Start one, or check --bucket and --domain."))
	case s.err != nil:
		return append(findings, JetStream.Is(Failed, "%v", s.err).
			So("Turn JetStream on for the server and this account, check --domain, and see that most of a cluster's servers run."))
	}
	return append(findings,
		JetStream.Is(OK, "it answers in %v", s.info.RoundTrip.Round(100*time.Microsecond)),
		judgeBucket(p.Bucket, s.info), judgeReplicas(s.info, len(servers)),
		judgeFsync(readSyncSettings(ctx, p.Monitors, servers), s.info.Replicas), judgeClocks(servers, s.info.Replicas))
}

func judgeVersions(name, version string, servers []server) Finding {
	for _, s := range servers {
		if isOlder(s.Version, version) {
			name, version = s.Name, s.Version
		}
	}
	if isOlder(version, kvlock.MinServerVersion) {
		return Version.Is(Failed, "%s runs nats-server %s", name, version).So("Upgrade it to " + kvlock.MinServerVersion + " or later.")
	}
	return Version.Is(OK, "nats-server %s; %s is the least", version, kvlock.MinServerVersion)
}

func isOlder(version, than string) bool { return semver.Compare("v"+version, "v"+than) < 0 }

func judgeBucket(name string, info kvlock.BucketInfo) Finding {
	if len(info.Unsafe) > 0 {
		return Bucket.Is(Failed, "%s can lose locks: %s", name, strings.Join(info.Unsafe, "; ")).
			So("Set NATSLOCK_BUCKET to a new name on every sidecar, and let them create it.")
	}
	return Bucket.Is(OK, "the settings of %s are safe", name)
}

func judgeReplicas(info kvlock.BucketInfo, servers int) Finding {
	switch current, all := info.CurrentReplicas, info.Replicas; {
	case all > 1 && info.Leader == "":
		return Replicas.Is(Failed, "the bucket has no leader").So("Start the servers that are down, or mend the routes between them.")
	case all > 1 && current < all:
		return Replicas.Is(Warning, "%d of %d are up to date", current, all).So("Start the servers that are down: another loss may stop all locking.")
	case all < leastToSurviveALoss && servers >= leastToSurviveALoss:
		return Replicas.Is(Warning, "%d, on a cluster of %d servers", all, servers).
			So("Locking stops when one server does. Raise it: nats stream edit KV_<bucket> --replicas 3")
	case all == 1:
		return Replicas.Is(OK, "1; locking stops while that server is down")
	default:
		return Replicas.Is(OK, "all %d are up to date, and %s leads", all, info.Leader)
	}
}
