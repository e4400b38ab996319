package protocol

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// maxEchoedRunes bounds how much of an unknown field's name an error repeats.
const maxEchoedRunes = 64

// Checked returns r with its key, prefix, after and pool in Unicode NFC, or the first thing wrong with it.
func (r Request) Checked() (Request, *Error) {
	r.Key, r.Prefix, r.After = norm.NFC.String(r.Key), norm.NFC.String(r.Prefix), norm.NFC.String(r.After)
	r.Pool = normalPool(r.Pool)
	if err := checkID(r.ID); err != nil {
		return Request{}, err
	}
	if err := r.checkFields(); err != nil {
		return r, err
	}
	if err := r.checkKey(); err != nil {
		return r, err
	}
	return r, cmp.Or(r.checkTicket(), r.checkCombination(), r.checkScheduling(), r.checkHistory(), r.checkSearch())
}

func checkID(id json.RawMessage) *Error {
	if len(id) == 0 || len(id) <= MaxIDBytes && strings.IndexByte(`"-0123456789`, id[0]) >= 0 && json.Valid(id) {
		return nil
	}
	return invalid("id", fmt.Sprintf("id must be a string or a number of at most %d bytes", MaxIDBytes))
}

func (r *Request) checkFields() *Error {
	taken := fieldsOf[r.Op]
	if taken == nil {
		return unknownOp()
	}
	for _, f := range fields {
		switch given, valid := f.check(r); {
		case given && !slices.Contains(taken, f.name):
			return unknownField(r.Op, f.name)
		case given && !valid:
			return f.refuse()
		}
	}
	return nil
}

func unknownOp() *Error {
	var names []string
	for _, op := range Ops() {
		names = append(names, string(op))
	}
	return invalid("op", "op must be one of "+strings.Join(names, ", "))
}

func unknownField(op Op, name string) *Error {
	name = fmt.Sprintf("%.*s", maxEchoedRunes, name)
	return invalid(name, fmt.Sprintf("%s has no field %q; it takes %s", op, name, cmp.Or(strings.Join(fieldsOf[op], ", "), "none")))
}

func (r *Request) checkKey() *Error {
	switch {
	case r.Key == "" && r.Op != OpHistory && slices.Contains(fieldsOf[r.Op], "key"):
		return invalid("key", `key is required: the name of the lock, such as "orders/42"`)
	case strings.ContainsFunc(r.Key, unicode.IsControl):
		return invalid("key", "key must have no control characters, such as a newline or a tab")
	case strings.TrimSpace(r.Key) != r.Key:
		return invalid("key", "key must not begin or end with white space")
	case r.Op == OpLock:
		return checkKeyEdges(r.Key)
	}
	return nil
}

func (r *Request) checkCombination() *Error {
	switch {
	case (r.Op == OpUnlock || r.Op == OpRenew) && r.Lease == "" && r.Owner == "":
		return invalid("lease", string(r.Op)+" needs the lease or the owner of the lock")
	case r.Op == OpCancel && r.Lease == "" && r.Owner == "" && !r.All:
		return invalid("owner", "cancel needs the owner or the lease whose waits it ends, or all: true")
	case r.Op == OpCancel && r.All && (r.Lease != "" || r.Owner != ""):
		return invalid("all", "all ends everybody's waits; leave out all, or the owner and the lease")
	case r.Op == OpForceUnlock && r.All == (r.Token != 0):
		return invalid("token", "force_unlock needs either the holder's token or all: true")
	case r.Wait > 0 && r.MaxAttempts > 1:
		return invalid("wait_ms", "give wait_ms to queue, or max_attempts above 1 to retry, not both")
	case r.MaxAttempts > 1 && r.Delay() > MaxWait/time.Duration(r.MaxAttempts-1):
		return invalid("max_attempts", "the delays between max_attempts must add up to at most 30 days; lower it or attempt_delay_ms")
	case r.Slots > 0 && r.Mode == ModeExclusive:
		return invalid("slots", `slots makes a lock shared; leave out slots, or mode "exclusive"`)
	case r.Bind && tooShortToBind(r.TTL):
		return boundTooShort("ttl_ms")
	case r.Bind && tooShortToBind(r.MaxDuration):
		return boundTooShort("max_duration_ms")
	}
	return nil
}

func tooShortToBind(m Millis) bool { return m != 0 && m.Duration() < MinBoundTTL }

func boundTooShort(name string) *Error {
	return invalid(name, fmt.Sprintf("%s must be at least %d with bind", name, MillisOf(MinBoundTTL)))
}
