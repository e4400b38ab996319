package client

// This file names the cause when a sidecar, or the NATS set-up around it, is older than what the caller asks for.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/protocol"
)

// unroutedTries is how often in a row a request must find no sidecar while a status finds one. Once is not enough,
// because a sidecar may have started between the two.
const unroutedTries = 2

// unsupportedError wraps the failure of a request that no retry can cure.
type unsupportedError struct {
	why     string
	failure error
}

func (e unsupportedError) Error() string { return e.why }

func (e unsupportedError) Unwrap() []error { return []error{errors.ErrUnsupported, e.failure} }

// isAddedOp reports whether the first release lacked op, and so may the permissions and exports written for it.
func isAddedOp(op protocol.Op) bool {
	return op == protocol.OpAwait || op == protocol.OpCancel || op == protocol.OpHistory || op == protocol.OpExplain || op == protocol.OpHealth
}

// unsupported returns an error that names the cause if err shows that the request cannot be served here, and else nil.
func (c *call) unsupported(ctx context.Context, err error) error {
	switch {
	case refusesField(err, "op") && isAddedOp(c.req.Op):
		return tooOld(string(c.req.Op), err)
	case refusesField(err, "ticket"):
		return tooOld("tickets", err)
	case lackedFeature(err) != "":
		return tooOld(lackedFeature(err), err)
	case c.once || !isAddedOp(c.req.Op) || !errors.Is(err, nats.ErrNoResponders) || !c.statusIsServed(ctx):
		c.unrouted = 0
		return nil
	}
	if c.unrouted++; c.unrouted < unroutedTries {
		return nil
	}
	return unsupportedError{failure: err, why: fmt.Sprintf(
		"a sidecar answers status, but none gets %s; add that subject to the NATS exports, imports and permissions", c.req.Op)}
}

const followFeature = "following a key"

// featureOfField names what each field is for that the first release lacked.
var featureOfField = map[string]string{
	"priority": "priorities", "supersede": "supersede", "pool": "pools", "weight": "weights", "grace_ms": "graces",
	"limit": "a status with a limit", "changed_from": followFeature, "wait_ms": followFeature,
	"waiter": "a list by waiter", "search": "a search", "sort": "a sorted list", "note": "a note on a renewal",
}

// lackedFeature names the feature whose field a sidecar does not know, or returns "". It reads the message, because
// a sidecar that does know pool or weight names them too, when a repeat departs from the first request.
func lackedFeature(err error) string {
	if refused, ok := errors.AsType[*protocol.Error](err); ok && strings.Contains(refused.Message, "has no field") {
		return featureOfField[refused.Field]
	}
	return ""
}

func tooOld(what string, refusal error) error {
	return unsupportedError{why: "the sidecar is too old for " + what + "; upgrade it", failure: refusal}
}

func (c *call) statusIsServed(ctx context.Context) bool {
	_, err := c.client.Call(ctx, protocol.Request{Op: protocol.OpStatus, Key: cmp.Or(c.req.Key, "any")}, nil)
	return err == nil
}
