package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// rollCallSubject is answered by every server, to any account, with the server's name, version and time.
	rollCallSubject = "$SYS.REQ.ACCOUNT.PING.STATZ"
	rollCallRequest = `{"include_unused":true}`

	rollCalls       = 3 // the quickest answer tells the most about a clock
	rollCallSilence = 100 * time.Millisecond
	rollCallWithin  = time.Second

	// clockMargin is how far the promises let the servers' clocks differ.
	clockMargin = 100 * time.Millisecond
)

// server is one JetStream server's answer to the roll call.
type server struct {
	Name      string            `json:"name"`
	Domain    string            `json:"domain"`
	Version   string            `json:"ver"`
	JetStream bool              `json:"jetstream"`
	Metadata  map[string]string `json:"metadata"`
	Time      time.Time         `json:"time"`

	// Its clock is ahead of ours by at least the first and at most the second.
	leastAhead, mostAhead time.Duration
}

// callRoll returns the servers of a domain that answer, by name. It waits longer while it has fewer than expected.
func callRoll(ctx context.Context, nc *nats.Conn, domain string, expected int) []server {
	known := map[string]server{}
	for range rollCalls {
		for _, s := range callRollOnce(ctx, nc, domain, expected) {
			if before, ok := known[s.Name]; ok {
				s.leastAhead, s.mostAhead = max(s.leastAhead, before.leastAhead), min(s.mostAhead, before.mostAhead)
			}
			known[s.Name] = s
		}
	}
	return slices.SortedFunc(maps.Values(known), func(a, b server) int { return cmp.Compare(a.Name, b.Name) })
}

func callRollOnce(ctx context.Context, nc *nats.Conn, domain string, expected int) (servers []server) {
	answers, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil
	}
	defer func() { _ = answers.Unsubscribe() }()
	sent := time.Now()
	err = nc.PublishRequest(rollCallSubject, answers.Subject, []byte(rollCallRequest))
	for err == nil && ctx.Err() == nil {
		patience := rollCallWithin - time.Since(sent)
		if len(servers) >= max(expected, 1) {
			patience = min(patience, rollCallSilence)
		}
		var answer *nats.Msg
		if answer, err = answers.NextMsg(patience); err == nil {
			if s := serverIn(answer.Data, sent, time.Now()); s.JetStream && s.Domain == domain {
				servers = append(servers, s)
			}
		}
	}
	return servers
}

func serverIn(answer []byte, sent, received time.Time) server {
	var envelope struct{ Server server }
	if json.Unmarshal(answer, &envelope) != nil {
		return server{}
	}
	s := envelope.Server
	s.leastAhead, s.mostAhead = s.Time.Sub(received), s.Time.Sub(sent)
	return s
}

// judgeClocks says only what the intervals prove. Our own clock cancels out.
func judgeClocks(servers []server, replicas int) Finding {
	atLeast, atMost, fast, slow := widestGap(servers)
	switch {
	case atLeast > clockMargin:
		return Clocks.Is(Failed, "%s is at least %v ahead of %s", fast, atLeast.Round(time.Millisecond), slow).
			So("A lock can end early when the leader changes. Run NTP on the servers; they must agree within " + clockMargin.String() + ".")
	case replicas == 1:
		return Clocks.Is(OK, "one server keeps the time")
	case len(servers) < replicas:
		return Clocks.Is(Unchecked, "%d of %d servers told their time", len(servers), replicas).
			So("See that all run, and that this NATS user may publish on " + rollCallSubject + ".")
	case atMost > clockMargin:
		return Clocks.Is(Unchecked, "the answers were too slow to show more than agreement within %v", atMost.Round(time.Millisecond)).
			So("Run this again, nearer to the servers.")
	default:
		return Clocks.Is(OK, "%d servers agree within %v", len(servers), (atMost + time.Millisecond).Truncate(time.Millisecond))
	}
}

// widestGap bounds the largest difference between two clocks, and names the two that prove the lower bound.
func widestGap(servers []server) (atLeast, atMost time.Duration, fast, slow string) {
	for _, a := range servers {
		for _, b := range servers {
			if a.Name == b.Name {
				continue
			}
			atMost = max(atMost, a.mostAhead-b.leastAhead)
			if gap := a.leastAhead - b.mostAhead; gap > atLeast {
				atLeast, fast, slow = gap, a.Name, b.Name
			}
		}
	}
	return atLeast, atMost, fast, slow
}
