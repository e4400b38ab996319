package record

import "unicode/utf8"

// The most that the field names, numbers and ids of an object take in a stored record.
const (
	holderOverhead = 576
	waiterOverhead = 112
	ticketOverhead = 336

	schedulingOverhead = 160
)

// MaxBytes returns the most that the holder can take in a stored record, however it is renewed or ended.
func (h *Holder) MaxBytes() int {
	return holderOverhead + h.maxBytes() + textBytes(h.Member) + textBytes(h.Previous.Owner) + len(h.Unknown)
}

// MaxBytes returns the most that the waiter can take in a stored record.
func (w *Waiter) MaxBytes() int { return waiterOverhead + w.maxBytes() }

// MaxBytes returns the most that the ticket can take in a stored record or page.
func (t *Ticket) MaxBytes() int {
	return ticketOverhead + t.maxBytes() + textBytes(t.Member) + textBytes(t.Sidecar) + len(t.Unknown)
}

func (r *Requester) maxBytes() int {
	size := textBytes(r.Owner) + textBytes(r.Note)
	if r.NeedsScheduling() {
		size += schedulingOverhead + textBytes(r.Pool)
	}
	return size
}

// textBytes allows for the characters that JSON escapes.
func textBytes(text string) int {
	size := len(text)
	for _, c := range text {
		if c == '"' || c == '\\' {
			size++
		} else if c < ' ' || c == '\u2028' || c == '\u2029' {
			size += len(`\u0000`) - utf8.RuneLen(c)
		}
	}
	return size
}
