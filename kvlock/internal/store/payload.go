package store

import (
	"encoding/base64"

	"github.com/natslock/natslock/protocol"
)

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
