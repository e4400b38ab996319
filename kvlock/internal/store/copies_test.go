package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/test/natstest"
)

func TestCopiesAreBoundedAndExpire(t *testing.T) {
	c, value := newCopies(), make([]byte, 1<<20)
	for i := range 100 {
		c.keep(fmt.Sprint(i/2), value, uint64(i+1), time.Minute)
	}
	if _, found := c.get("49", 100); !found || len(c.byKey) != maxCopyBytes/len(value)-1 {
		t.Errorf("%d copies are kept; the newest: %v", len(c.byKey), found)
	}
	if _, found := c.get("49", 99); found {
		t.Error("a copy was given for another revision")
	}
	c.drop("49") // to make room, or one of the next two could push out the other
	c.keep("long", nil, 101, time.Hour)
	c.keep("passed", value, 102, 0)
	c.dropPassed(time.Now().Add(time.Hour/2), false)
	if value, found := c.get("passed", 102); !found || value != nil || c.bytes > len(c.byKey)*2*copyOverhead {
		t.Errorf("while no sweep can run, a leftover has %d bytes and is known: %v; all copies take %d", len(value), found, c.bytes)
	}
	c.dropPassed(time.Now().Add(time.Hour/2), true)
	if len(c.byKey) != 1 || c.bytes != copyOverhead+len("long") {
		t.Errorf("%d copies of %d bytes are left, want only the one that has not expired", len(c.byKey), c.bytes)
	}
}

// A replicated bucket checks revisions in other code of the server than a single replica does.
func TestAReadFromCopiesOnAReplicatedBucket(t *testing.T) {
	t.Parallel()
	cluster := natstest.StartCluster(t)
	writer, reader := openStore(t, cluster.Servers[0].Connect()), openStore(t, cluster.Servers[1].Connect())
	go writer.ServeCopies(t.Context())
	written, err := writer.Write(t.Context(), Write{Key: "é k", Value: []byte("value"), TTL: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	natstest.WaitFor(t, "the writer's copy", func() bool {
		value, revision, _ := reader.readCopy(t.Context(), "é k")
		return string(value) == "value" && revision == written
	})
	if value, revision, err := reader.readCopy(t.Context(), "unused"); value != nil || revision != 0 || err != nil {
		t.Errorf("an unused key has %q at %d, and %v", value, revision, err)
	}

	writer.state.Load().copies.keep("cleared", nil, written, time.Minute)
	if value, found := reader.findCopy(t.Context(), "cleared", written); !found || len(value) > 0 {
		t.Errorf("the copy of an empty value is %q, found: %v", value, found)
	}

	// A request whose reply subject is a key must not make the writer store its copy there.
	misdirected := &nats.Msg{
		Subject: writer.state.Load().info.HintPrefix + copyTopic.subject(questionPrefix, Everybody), Reply: "$KV.b.other",
		Data: fmt.Appendf(nil, `{"key":"é k","revision":%d}`, written),
	}
	if err := reader.nc.PublishMsg(misdirected); err != nil {
		t.Fatal(err)
	}
	if _, found := reader.findCopy(t.Context(), "é k", written); !found { // it is answered after the other
		t.Fatal("no copy came")
	}
	if _, err := writer.Write(t.Context(), Write{Key: "other", TTL: time.Minute}); errors.Is(err, ErrRefused) {
		t.Error("the copy was stored under the reply subject")
	}
}

// An empty value is a free key, so a service that answers every request must not be taken for a sidecar.
func TestAStrangersReplyIsNoCopy(t *testing.T) {
	t.Parallel()
	s := openStore(t, natstest.Start(t).Connect())
	if _, err := s.nc.Subscribe("natslock.>", func(m *nats.Msg) { _ = m.Respond(nil) }); err != nil {
		t.Fatal(err)
	}
	if value, found := s.findCopy(t.Context(), "k", 1); found {
		t.Errorf("got the copy %q", value)
	}
}
