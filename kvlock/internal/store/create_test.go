package store

import (
	"testing"
	"time"

	"github.com/natslock/natslock/kvlock/internal/record"
	"github.com/natslock/natslock/protocol"
)

func TestTheFirstRevisionComesOnlyFromAPlausibleDate(t *testing.T) {
	for date, plausible := range map[string]bool{
		"1970-01-01T00:00:00Z": false, "2025-12-31T23:59:59Z": false, "2026-01-01T00:00:00Z": true,
		"2069-12-31T23:59:59Z": true, "2070-01-01T00:00:00Z": false,
	} {
		now, _ := time.Parse(time.RFC3339, date)
		revision, err := firstRevision(now)
		if (err == nil) != plausible || plausible && (revision == 0 || revision*record.MaxGrantsPerWrite > protocol.MaxToken) {
			t.Errorf("%s: got revision %d and error %v", date, revision, err)
		}
	}
}
