package units

import (
	"strings"
	"testing"
	"time"
)

func TestParseReadsWhatPeopleType(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "0s": 0, "500ms": 500 * time.Millisecond, "1.1s": 1100 * time.Millisecond, ".5h": 30 * time.Minute,
		"1h30m": 90 * time.Minute, "30d": 720 * time.Hour, "2d 12h": 60 * time.Hour, " 5 min\r": 5 * time.Minute,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestParseRefusesWithAHint(t *testing.T) {
	for text, hint := range map[string]string{
		"30": "30s", "1.5": "1.5m", "": "such as 30s", "-5s": "such as 30s", "5x": "such as 30s", "1h30": "such as 30s",
		"1M": "such as 30s", "1,5s": "such as 30s", strings.Repeat("9", 400) + "d": "30d",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), hint) {
			t.Errorf("Parse(%q) gave %v; want an error with %q", text, err, hint)
		}
	}
}
