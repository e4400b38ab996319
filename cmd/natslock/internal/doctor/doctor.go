package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

const (
	probePrefix = "natslock/doctor/"
	probeLease  = 30 * time.Second

	askWithin = protocol.AnswerWithin + time.Second

	pointAtNATS = "Give --server URL, or set NATSLOCK_NATS_URL, as the sidecar has it."
)

// Patient is what to examine.
type Patient struct {
	Sidecar  *client.Client // nil if none was reached
	OnSocket bool
	Owner    string // of the trial lock

	Conn           *nats.Conn // nil if no server was reached
	Guessed        bool       // nobody said that Conn leads to the sidecar's server
	Bucket, Domain string
	Monitors       []string // the servers' HTTP monitoring addresses
}

// Examine makes the checks that the patient allows. known has the findings of the attempts to reach it.
func Examine(ctx context.Context, p Patient, known ...Finding) Report {
	var store storeView
	if p.Conn != nil {
		store = inspect(ctx, p)
	}
	lock, sharing := p.tryLock(ctx, store)
	known = append(known, lock)
	switch {
	case p.Conn == nil:
	case p.Guessed && sharing.Verdict != OK:
		known = append(known, NATS.Is(Unchecked, "the server at %s is not known to be the sidecar's", p.Conn.ConnectedAddr()).So(pointAtNATS))
	default:
		known = slices.Concat(known, []Finding{sharing}, store.findings(ctx, p))
	}
	return reportOf(known)
}

// NoServer is the finding where nothing says which NATS server the sidecar uses.
func NoServer() Finding {
	return NATS.Is(Unchecked, "the sidecar's NATS server is not known").So(pointAtNATS)
}

// tryLock takes a lock on a key that nobody else uses, has a rival refused, and unlocks it.
func (p Patient) tryLock(ctx context.Context, store storeView) (lock, sharing Finding) {
	sharing = Sharing.Is(Unchecked, "it needs a lock through the socket, and the bucket")
	if p.Sidecar == nil {
		return Lock.Is(Unchecked, "it needs a sidecar"), sharing
	}
	key, opts := probePrefix+rand.Text(), client.Options{Owner: p.Owner, Note: "natslock doctor", TTL: probeLease, NoWait: true}
	began := time.Now()
	grant, err := p.Sidecar.Acquire(ctx, key, opts)
	took := time.Since(began)
	if err != nil {
		return lockFailed("could not take a lock", err), sharing
	}
	if p.OnSocket && p.Conn != nil {
		sharing = p.findOverNATS(ctx, grant, store)
	}
	_, rival := p.Sidecar.Acquire(ctx, key, opts)
	_, err = p.Sidecar.Unlock(ctx, grant.Ref())
	return judgeLock(took, rival, err), sharing
}

func judgeLock(took time.Duration, rival, unlock error) Finding {
	switch {
	case rival == nil:
		return Lock.Is(Failed, "one key was granted twice").So("Stop using these locks. Check that all sidecars on this subject use one bucket.")
	case !errors.Is(rival, client.ErrHeld):
		return lockFailed("a second request got no clear refusal", rival)
	case unlock != nil:
		return lockFailed("could not unlock", unlock)
	default:
		return Lock.Is(OK, "took a lock in %v, had a rival refused, and unlocked it", took.Round(100*time.Microsecond))
	}
}

func lockFailed(what string, err error) Finding {
	advice := "Mend what fails below. Else see the sidecar's log, and with --server check --bucket and --domain."
	if errors.Is(err, client.ErrDenied) {
		advice = "Log in as a NATS user who has that permission."
	}
	return Lock.Is(Failed, "%s: %v", what, err).So(advice)
}

// findOverNATS catches the sidecar that runs a server of its own by mistake, and so shares its locks with nobody.
func (p Patient) findOverNATS(ctx context.Context, grant client.Grant, store storeView) Finding {
	status, err := p.statusOverNATS(ctx, store.domain, grant.Key)
	switch {
	case slices.ContainsFunc(status.Holders, func(h protocol.Holder) bool { return h.Token == grant.Token }):
		return Sharing.Is(OK, "a lock taken on the socket shows over NATS")
	case err == nil || errors.Is(err, nats.ErrNoResponders):
		return Sharing.Is(Failed, "the socket's sidecar does not keep its locks in the bucket %s of this server", p.Bucket).
			So("They exclude nobody who uses that bucket. Give it the same NATSLOCK_NATS_URL, NATSLOCK_BUCKET and NATSLOCK_DOMAIN.")
	default:
		return Sharing.Is(Unchecked, "%v", err).So("Log in as a NATS user who may ask for a lock's status.")
	}
}

func (p Patient) statusOverNATS(ctx context.Context, domain, key string) (protocol.Status, error) {
	c, err := client.OverNATS(p.Conn, p.Bucket, domain)
	if err != nil {
		return protocol.Status{}, err
	}
	defer c.Close()
	return c.Status(ctx, key)
}
