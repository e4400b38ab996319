package store

import (
	"encoding/base64"
	"math"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/natslock/natslock/kvlock/internal/retention"
	"github.com/natslock/natslock/protocol"
)

const (
	// lifetimeHeader has the seconds for which a stored value counts.
	lifetimeHeader = "Natslock-Lifetime"

	// forever is the lifetime of a value that something other than natslock has stored.
	forever = time.Duration(math.MaxInt64)
)

func (s *Store) message(name string, value []byte, terms retention.Terms) *nats.Msg {
	header := nats.Header{}
	if terms.Lifetime != forever {
		header.Set(lifetimeHeader, seconds(terms.Lifetime))
	}
	if terms.TTL > 0 {
		header.Set(jetstream.MsgTTLHeader, seconds(terms.TTL))
	}
	return &nats.Msg{Subject: s.writePrefix + name, Data: value, Header: header}
}

// expecting makes the server refuse a message unless its subject has that revision.
func expecting(msg *nats.Msg, revision uint64) *nats.Msg {
	msg.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(revision, 10))
	return msg
}

func seconds(d time.Duration) string { return strconv.FormatInt(int64(d/time.Second), 10) }

// parseSeconds also takes a duration such as "1h0m0s", as the server does. The recover of earlier releases wrote those.
func parseSeconds(text string) (time.Duration, bool) {
	if text == "" {
		return 0, false
	}
	if n, err := strconv.Atoi(text); err == nil {
		return time.Duration(n) * time.Second, true
	}
	d, err := time.ParseDuration(text)
	return d, err == nil
}

// termsOf returns the terms of a stored message. One from before format 3 has only a TTL, which is its lifetime.
func termsOf(header nats.Header) retention.Terms {
	terms := retention.Terms{Lifetime: forever}
	if ttl, ok := parseSeconds(header.Get(jetstream.MsgTTLHeader)); ok {
		terms.TTL, terms.Lifetime = ttl, ttl
	}
	if lifetime, ok := parseSeconds(header.Get(lifetimeHeader)); ok {
		terms.Lifetime, terms.Short = lifetime, terms.TTL > 0
	}
	return terms
}

// age returns how old a message surely is, by the server's clock.
func (current *state) age(written time.Time) time.Duration {
	return current.info.Now.Sub(written) + time.Since(current.received)
}

const (
	// defaultMaxPayload is assumed of the servers that this connection cannot see, such as other sidecars' leaf nodes.
	defaultMaxPayload = 1 << 20

	// readReplyEnvelope covers the JSON around a value in a read's reply, with the write's headers in base64.
	readReplyEnvelope = 512
	maxEscapedKey     = 3 * protocol.MaxKeyBytes
)

// maxMessage is the largest message that may cross a leaf link. A larger one makes the receiving server drop the link.
func (s *Store) maxMessage() int { return int(min(s.nc.MaxPayload(), defaultMaxPayload)) }

// maxValue is set by a read's reply. That has the value in base64, so it is a third larger than the write.
func (s *Store) maxValue() int {
	room := s.maxMessage() - readReplyEnvelope - len(s.keyPrefix) - maxEscapedKey
	return base64.StdEncoding.DecodedLen(max(room, 0))
}
