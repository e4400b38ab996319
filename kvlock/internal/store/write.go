package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	json "github.com/go-json-experiment/json/v1"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/internal/natserr"
	"github.com/natslock/natslock/kvlock/internal/keyname"
	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/kvlock/internal/retention"
)

const probeName = "natslock.probe" // no key's name has a dot

// probeTerms are the same for every probe, so none goes before an earlier one.
var probeTerms = retention.Terms{Lifetime: 2 * time.Second, TTL: 2 * time.Second}

// Write is a new value for a key.
type Write struct {
	Key    string
	Value  []byte
	Expect uint64        // the key's revision, or 0 for no value
	TTL    time.Duration // how long the value counts, in whole seconds

	Parts []record.PartWrite // are stored with it, or not at all

	// Joined are writes of other keys, which are stored just before it, all or none. They have no Joined of their own.
	Joined []Write

	Contested bool // others write to the key too, so it would often fail a batch

	name  string // in the bucket
	terms retention.Terms
}

// all returns the write of each key, in the order of their messages.
func (w Write) all() []Write {
	joined := slices.Clip(w.Joined)
	w.Joined = nil
	return append(joined, w)
}

// ack is the server's answer to a write.
type ack struct {
	jetstream.PubAck
	Error *jetstream.APIError `json:"error"`
}

// Write stores a value if the key still has the expected revision, and returns the new one. The caller must not change the value afterwards.
func (s *Store) Write(ctx context.Context, w Write) (revision uint64, err error) {
	current := s.state.Load()
	for _, each := range w.all() {
		if err := s.checkRoom(current, each); err != nil {
			return 0, err
		}
	}
	if err := s.checkExpected(ctx, current, w); err != nil {
		return 0, err
	}
	w = current.resolve(w, s.isTight(current))
	if w.Contested || !s.mayBatch(current) {
		revision, err = s.writeSingle(ctx, w)
	} else {
		revision, err = s.batcher.write(ctx, w)
	}
	if !errors.Is(err, ErrRefused) && !errors.Is(err, ErrNotSent) {
		for _, each := range w.all() {
			s.countWrite(each)
		}
	}
	if err == nil {
		s.wrote(current, w, revision)
	}
	return revision, err
}

// resolve returns a write as the server must get it. Its caller does not know of leftovers, so it expects no value where there is one.
func (current *state) resolve(w Write, tight bool) Write {
	w.name = keyname.Escape(w.Key)
	over := current.latest.replaced(w.name, w.Expect)
	w.Expect, w.Contested, w.terms = over.revision, w.Contested || over.going, retention.ForValue(w.TTL, over.short, tight)
	w.Parts = slices.Clone(w.Parts)
	for i := range w.Parts {
		part := &w.Parts[i]
		part.Expect = current.latest.replaced(partName(w.Key, part.Name), part.Expect).revision
	}
	w.Joined = slices.Clone(w.Joined)
	for i := range w.Joined {
		w.Joined[i] = current.resolve(w.Joined[i], tight)
	}
	return w
}

// wrote notes a write that the server has acknowledged.
func (s *Store) wrote(current *state, w Write, revision uint64) {
	note := func(name string, revision uint64, terms retention.Terms) {
		current.latest.stored(name, revision, terms)
		s.sweepWish.wrote(terms)
	}
	last := revision - uint64(w.messageCount())
	for _, joined := range w.Joined {
		last += uint64(joined.messageCount())
		s.wrote(current, joined, last)
	}
	for i, part := range w.Parts {
		note(partName(w.Key, part.Name), revision-uint64(len(w.Parts)-i), retention.ForLongValue(part.TTL))
	}
	note(w.name, revision, w.terms)
	if key, isRecord := keyname.Unescape(w.name); isRecord && current.info.Cluster != "" {
		current.copies.keep(key, w.Value, revision, w.terms.Lifetime)
	}
}

// Probe makes a write that belongs to no key. Only an acknowledged write shows that the store works.
func (s *Store) Probe(ctx context.Context) (revision uint64, err error) {
	if err := s.checkBatches(ctx); err != nil {
		return 0, err
	}
	return s.publish(ctx, s.message(probeName, nil, probeTerms))
}

func (s *Store) checkedMessage(w Write) *nats.Msg {
	return expecting(s.message(w.name, w.Value, w.terms), w.Expect)
}

func (s *Store) publish(ctx context.Context, msg *nats.Msg) (revision uint64, err error) {
	revision, err = s.request(ctx, msg)
	if hasCode(err, codeWrongRevision, codeWriteInFlight) {
		return 0, refusal{found: revisionIn(err)}
	}
	return revision, err
}

// refusal matches ErrRefused.
type refusal struct {
	found uint64 // the revision that the subject has, or 0 if it has none or the server does not say
}

func (refusal) Error() string { return ErrRefused.Error() }

func (refusal) Is(target error) bool { return target == ErrRefused }

// revisionIn returns the revision that a server's refusal names, or 0.
func revisionIn(err error) (revision uint64) {
	if refused, ok := errors.AsType[*jetstream.APIError](err); ok {
		revision, _ = natserr.Revision(refused)
	}
	return revision
}

// request sends a write, and returns the server's refusal as it is.
func (s *Store) request(ctx context.Context, msg *nats.Msg) (revision uint64, err error) {
	current, err := s.usable()
	if err != nil {
		return 0, err
	}
	reply, err := s.nc.RequestMsgWithContext(ctx, msg)
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, nats.ErrReconnectBufExceeded), errors.Is(err, nats.ErrMaxPayload):
		return 0, notSent{err}
	case errors.Is(err, context.DeadlineExceeded): // a server whose write has failed tells only its own log
		return 0, fmt.Errorf("a write got no answer, as when the server is away, or has a slow, failing or full disk; see its log: %w", err)
	case err != nil:
		return 0, err
	}
	return s.readAck(reply.Data, current.info.Domain)
}

func (s *Store) readAck(data []byte, domain string) (revision uint64, err error) {
	var a ack
	switch err := json.Unmarshal(data, &a); {
	case err != nil:
		return 0, fmt.Errorf("the answer to a write is not JetStream's: %w", err)
	case a.Error != nil:
		return 0, a.Error
	case a.Stream != s.streamName() || a.Domain != domain || a.Sequence == 0:
		return 0, fmt.Errorf("a write was answered by the stream %q in the domain %q, not by the bucket", a.Stream, a.Domain)
	}
	return a.Sequence, nil
}
