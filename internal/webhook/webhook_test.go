package webhook

import (
	"strings"
	"testing"
)

func TestWhatAPrefixPermits(t *testing.T) {
	for prefix, urls := range map[string]map[string]bool{
		"https://engine.example/hooks": {
			"https://engine.example/hooks":               true,
			"https://engine.example/hooks/":              true,
			"https://engine.example/hooks/a/b?id=7#top":  true,
			"https://engine.example/hooks?next=/../a":    true,
			"https://engine.example/hooks/a%2Fb/..c":     true,
			"HTTPS://Engine.Example:443/hooks":           true,
			"https://engine.example:/hooks":              true,
			"https://engine.example/hooks2":              false,
			"https://engine.example/Hooks":               false,
			"https://engine.example/hooks%2Fa":           false,
			"https://engine.example/hooks;a":             false,
			"https://engine.example//hooks":              false,
			"https://engine.example/?/hooks":             false,
			"https://engine.example":                     false,
			"http://engine.example/hooks":                false,
			"http://engine.example:443/hooks":            false,
			"https://engine.example:4430/hooks":          false,
			"https://engine.example.other.example/hooks": false,
			"https://a.engine.example/hooks":             false,
			"https://engİne.example/hooks":               false,
		},
		"http://engine.example/hooks/": {"http://engine.example:80/hooks": true, "http://engine.example/hooks2": false},
		"http://engine.example:8080":   {"http://engine.example:8080": true, "http://engine.example:8080/a": true, "http://engine.example/a": false},
		"http://[2001:DB8::80]":        {"http://[2001:db8::80]:80/a": true, "http://[2001:db8::]:80/a": false},
		"http://engine.example/注文":     {"http://engine.example/%E6%B3%A8%E6%96%87/a": true, "http://engine.example/注文a": false},
	} {
		allowed, err := ParseAllowed([]string{"https://unrelated.example", prefix})
		if err != nil {
			t.Fatal(err)
		}
		for text, want := range urls {
			if target, err := Parse(text); err != nil || allowed.Permits(target) != want {
				t.Errorf("%s under %s: want %v, got the opposite or the error %v", text, prefix, want, err)
			}
		}
	}
}

func TestRefusedURLNamesTheCauseAndIsNotRepeated(t *testing.T) {
	for cause, urls := range map[string][]string{
		"http or https": {"hush", "/hush", "a.example/hush", "ftp://a.example/hush", "https:hush", "https:///hush", "https://a.example/hush%", "https://a.example/hush\n"},
		"user name":     {"https://hush@a.example", "https://u:hush@a.example", "https://@a.example/hush"},
		"port":          {"https://a.example:0/hush", "https://a.example:65536/hush"},
		"segment": {
			"https://a.example/hush/..", "https://a.example/./hush", "https://a.example/hush/%2e%2E/a", "https://a.example/hush/.%2e",
			"https://a.example/hush%2F..%2Fa", `https://a.example/hush\..\a`, "https://a.example/hush/..;a/b", "https://a.example/hush/%252e%252e/a",
			"https://a.example/hush/..%252fa",
		},
	} {
		for _, text := range urls {
			if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hush") {
				t.Errorf("%q: got %v, want %q", text, err, cause)
			}
		}
	}
}
