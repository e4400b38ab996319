package record

import "unicode/utf8"

// The most that the field names, numbers and ids of an object take in a stored record.
const (
	holderOverhead = 640
	waiterOverhead = 112
	ticketOverhead = 336

	schedulingOverhead = 160
)

// MaxBytes returns the most that the holder can take in a stored record, for as long as it gets no new text.
func (h *Holder) MaxBytes() int {
	return holderOverhead + h.maxBytes() + TextBytes(h.Member) + TextBytes(h.Failed) +
		TextBytes(h.Previous.Owner) + TextBytes(h.Previous.Failed) + len(h.Unknown)
}

// MaxBytes returns the most that the waiter can take in a stored record.
func (w *Waiter) MaxBytes() int { return waiterOverhead + w.maxBytes() }

// MaxBytes returns the most that the ticket can take in a stored record or page.
func (t *Ticket) MaxBytes() int {
	return ticketOverhead + t.maxBytes() + TextBytes(t.Member) + TextBytes(t.Sidecar) + len(t.Unknown)
}

func (r *Requester) maxBytes() int {
	size := TextBytes(r.Owner) + TextBytes(r.Note)
	if r.NeedsScheduling() {
		size += schedulingOverhead + TextBytes(r.Pool)
	}
	return size
}

// TextBytes returns what a text takes in a record. It allows for the characters that JSON escapes.
func TextBytes(text string) int {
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
