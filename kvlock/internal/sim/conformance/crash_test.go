package conformance

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/retention"
	"github.com/natslock/natslock/kvlock/internal/sim"
	"github.com/natslock/natslock/test/natstest"
	kit "github.com/natslock/natslock/test/testkit"
)

// The server forgets that a newer message has replaced an older one. Package retention is there for that.
func TestWhatACrashBringsBack(t *testing.T) {
	t.Parallel()
	long, brief := retention.Terms{Lifetime: time.Hour}, retention.Terms{Lifetime: time.Second, TTL: time.Second}
	cases := map[string]struct {
		writes []retention.Terms
		back   bool // the first of them
	}{
		"replaced": {[]retention.Terms{long, brief}, true},
		"expired":  {[]retention.Terms{brief}, false},
	}
	single := natstest.Start(t)
	s := newServer(t, single.Connect(), "locks")
	suite{t, s}.write("keeps the file in use", 0, "held", time.Hour)
	js := kit.Must(jetstream.New(s.nc))
	stream := kit.Must(js.Stream(t.Context(), "KV_locks"))
	last := func(name string) (revision uint64) {
		s.waitFor("a read", func() bool {
			msg, err := stream.GetLastMsgForSubject(t.Context(), "$KV.locks."+name)
			if err == nil {
				revision = msg.Sequence
			}
			return err == nil || errors.Is(err, jetstream.ErrMsgNotFound)
		})
		return revision
	}
	models, wanted := map[string]*sim.Subject{}, map[string]uint64{}
	for name, c := range cases {
		models[name] = new(sim.Subject)
		for i, terms := range c.writes {
			msg := nats.NewMsg("$KV.locks." + name)
			if terms.TTL > 0 {
				msg.Header.Set(jetstream.MsgTTLHeader, strconv.Itoa(int(terms.TTL.Seconds())))
			}
			revision := kit.Must(js.PublishMsg(t.Context(), msg)).Sequence
			models[name].Put(0, 0, revision, nil, terms)
			if i == 0 && c.back {
				wanted[name] = revision
			}
		}
	}
	for name := range cases {
		s.waitFor("the messages to go", func() bool { return last(name) == 0 })
	}
	single.Crash()
	s.waitFor("the connection", func() bool { return s.nc.FlushTimeout(time.Second) == nil })
	for name, model := range models {
		model.Crash(time.Minute)
		if stored, modelled := last(name), model.LastRevision(time.Minute); stored != wanted[name] || modelled != wanted[name] {
			t.Errorf("%s: the server has revision %d and the model %d, want %d", name, stored, modelled, wanted[name])
		}
	}
}
