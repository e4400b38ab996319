package protocol_test

import (
	"strings"
	"testing"

	"github.com/natslock/natslock/protocol"
)

func TestAFieldThatMakesNoSenseWithATicketIsRefusedByName(t *testing.T) {
	for rest, field := range map[string]string{
		aLock + `,"ticket":true,"wait_ms":1`:                     "owner",
		aLock + `,"ticket":true,"owner":"o"`:                     "wait_ms",
		aTicket + `,"lease":"l"`:                                 "lease",
		aTicket + `,"bind":true`:                                 "bind",
		aTicket + `,"events":true`:                               "events",
		aTicket + `,"max_attempts":2`:                            "max_attempts",
		aLock + `,"claim_ms":1000`:                               "claim_ms",
		aLock + `,"notify_subject":"natslock.ready.a"`:           "notify_subject",
		aLock + `,"notify_url":"http://engine.example/"`:         "notify_url",
		`"op":"await","key":"k"`:                                 "owner",
		`"op":"await","key":"k","owner":"o","ticket":true`:       "ticket",
		`"op":"cancel","key":"k","all":true,"owner":"o"`:         "all",
		`"op":"cancel","key":"k","all":true,"lease":"l"`:         "all",
		`"op":"unlock","key":"k","owner":"o","claim_ms":1000000`: "claim_ms",
	} {
		mustRefuse(t, "{"+rest+"}", field)
	}
	mustParse(t, `{`+aTicket+`,"max_attempts":1,"slots":2,"min_hold_ms":5,"bind":false,"claim_ms":null}`)
	mustParse(t, `{"op":"cancel","key":"k","all":true}`)
}

func TestNotifySubject(t *testing.T) {
	line := func(subject string) string { return `{` + aTicket + `,"notify_subject":` + quote(subject) + `}` }
	longest := protocol.ReadyPrefix + strings.Repeat("x", 256-len(protocol.ReadyPrefix))
	for _, subject := range []string{"natslock.ready.a", "natslock.ready.wf-7/a.é", longest} {
		mustParse(t, line(subject))
	}
	for _, subject := range []string{
		"", "natslock.ready", "natslock.ready.", "natslock.ready.a.", "natslock.ready..a", "natslock.ready.*", "natslock.ready.a.>",
		"natslock.ready.a b", "natslock.ready.a\r\nPUB x 0", "natslock.readyx.a", "$KV.locks.k", longest + "x",
	} {
		mustRefuse(t, line(subject), "notify_subject")
	}
}

func TestNotifyURL(t *testing.T) {
	line := func(url string) string { return `{` + aTicket + `,"notify_url":` + quote(url) + `}` }
	for _, url := range []string{"http://engine.example", "HTTPS://engine.example:8443/a..b/.c?next=../d", "http://[::1]:80/x"} {
		mustParse(t, line(url))
	}
	for _, path := range []string{"/a/../secret", "/./secret", "/%2e%2E/secret", "/a%2f..%2fsecret", `/a\..\secret`, "/..;/secret", "/secret/.."} {
		mustRefuse(t, line("http://engine.example"+path), "notify_url")
	}
	for _, url := range []string{
		"engine.example/secret", "ftp://engine.example/secret", "http:///secret", "http://user:secret@engine.example/", "http://engine.example/secret\n",
		"http://engine.example/%zzsecret", "http://engine.example/" + strings.Repeat("secret", 400),
	} {
		mustRefuse(t, line(url), "notify_url")
		if _, err := protocol.ParseRequest([]byte(line(url)), ""); strings.Contains(err.Message, "secret") {
			t.Errorf("the refusal repeats the URL: %s", err.Message)
		}
	}
}
