package record

import "unicode/utf8"

// The most that the field names, numbers and ids of an object take in a stored record.
const (
	holderOverhead = 576
	waiterOverhead = 112
	ticketOverhead = 336
)

// MaxBytes returns the most that the holder can take in a stored record, however it is renewed or ended.
func (h *Holder) MaxBytes() int {
	return holderOverhead + textBytes(h.Owner) + textBytes(h.Note) + textBytes(h.Previous.Owner) + len(h.Unknown)
}

// MaxBytes returns the most that the waiter can take in a stored record.
func (w *Waiter) MaxBytes() int { return waiterOverhead + textBytes(w.Owner) + textBytes(w.Note) }

// MaxBytes returns the most that the ticket can take in a stored record or page.
func (t *Ticket) MaxBytes() int {
	return ticketOverhead + textBytes(t.Owner) + textBytes(t.Note) + textBytes(t.Sidecar) + len(t.Unknown)
}

// textBytes allows six bytes for each character that JSON escapes.
func textBytes(text string) int {
	size := len(text)
	for _, c := range text {
		if c < ' ' || c == '"' || c == '\\' || c == '\u2028' || c == '\u2029' {
			size += len(`\u0000`) - utf8.RuneLen(c)
		}
	}
	return size
}
