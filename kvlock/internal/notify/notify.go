// Package notify sends the notices of tickets, on NATS subjects and to webhooks. It never blocks its caller.
// A notice is only a reason to ask, so one that is dropped costs time and nothing else.
package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/internal/webhook"
	"github.com/natslock/natslock/kvlock/internal/rules"
	"github.com/natslock/natslock/kvlock/internal/serial"
	"github.com/natslock/natslock/protocol"
)

const (
	// maxPending bounds the notices that wait to be sent or repeated. It has room for a whole key's tickets.
	maxPending = 2 * protocol.MaxTickets
	warnEvery  = time.Minute
)

// finalGaps are the pauses before the repeats of the notice that a ticket has ended. The driver repeats those of turns.
var finalGaps = []time.Duration{time.Second, 4 * time.Second, 15 * time.Second, 30 * time.Second}

// repeatFinalFor is the longest that such a notice is repeated.
const repeatFinalFor = time.Minute

// Config is what a sender works with.
type Config struct {
	Conn          *nats.Conn
	Log           *slog.Logger
	Allow         []string // URL prefixes
	Authorization string   // the value of that header
}

// Stats count notices, each repeat as one.
type Stats struct{ Sent, Failed uint64 }

// Sender is safe for concurrent use.
type Sender struct {
	config  Config
	allowed webhook.Allowed
	client  *http.Client
	life    context.Context
	end     context.CancelFunc

	publishes    serial.Queue // a call to the connection can block while it dials
	posts        sync.WaitGroup
	sent, failed atomic.Uint64

	mu       sync.Mutex
	pending  int
	origins  map[string]*origin
	repeats  map[*delivery]*time.Timer
	warnedAt time.Time
	problem  error
}

// delivery is a notice on its way to a subject or to a URL.
type delivery struct {
	id    deliveryID
	final bool
	began time.Time
	tries int
}

type deliveryID struct{ key, owner, subject, url string }

// New returns a sender, or says what is wrong with its settings.
func New(config Config) (*Sender, error) {
	allowed, err := webhook.ParseAllowed(config.Allow)
	if err != nil {
		return nil, fmt.Errorf("the URLs that notices may go to: %w", err)
	}
	if err := webhook.CheckAuthorization(config.Authorization); err != nil {
		return nil, fmt.Errorf("the Authorization header of notices %w", err)
	}
	s := &Sender{config: config, allowed: allowed, client: newClient(), origins: map[string]*origin{}, repeats: map[*delivery]*time.Timer{}}
	s.life, s.end = context.WithCancel(context.Background())
	return s, nil
}

// Check returns why notices may not go to a URL, or nil.
func (s *Sender) Check(text string) error {
	target, err := webhook.Parse(text)
	switch {
	case err != nil:
		return fmt.Errorf("notify_url %w", err)
	case len(s.allowed) == 0:
		return errors.New("notify_url is refused, as this sidecar allows no webhook; an operator can list URL prefixes in NATSLOCK_NOTIFY_ALLOW")
	case !s.allowed.Permits(target):
		return fmt.Errorf("notify_url, on %s, is under no prefix that NATSLOCK_NOTIFY_ALLOW lists", webhook.Origin(target))
	}
	return nil
}

// Send starts to deliver a notice about a key.
func (s *Sender) Send(key string, notice rules.Notice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range []deliveryID{{key, notice.Owner, notice.Subject, ""}, {key, notice.Owner, "", notice.URL}} {
		switch {
		case id.subject+id.url == "" || s.life.Err() != nil:
		case s.pending >= maxPending:
			s.fail(fmt.Errorf("%d notices are waiting to be sent, so one was dropped", maxPending))
		default:
			s.pending++
			s.start(&delivery{id: id, final: notice.Final, began: time.Now()})
		}
	}
}

// start and the other lower-case methods that follow need the mutex.
func (s *Sender) start(d *delivery) {
	if d.id.url != "" {
		s.queuePost(d)
		return
	}
	s.publishes.Go(func() {
		err := s.config.Conn.Publish(d.id.subject, d.body())
		s.mu.Lock()
		defer s.mu.Unlock()
		s.count(err)
		s.repeatOrFinish(d) // nothing shows whether anybody has heard it
	})
}

func (d *delivery) body() []byte {
	body, _ := json.Marshal(protocol.Reply{Event: protocol.EventReady, Key: d.id.key, Owner: d.id.owner}) // it holds only strings
	return body
}

func (s *Sender) repeatOrFinish(d *delivery) {
	if !d.final || d.tries == len(finalGaps) || time.Since(d.began)+finalGaps[d.tries] > repeatFinalFor || s.life.Err() != nil {
		s.pending--
		return
	}
	s.repeats[d] = time.AfterFunc(finalGaps[d.tries], func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.repeats, d); s.life.Err() == nil {
			s.start(d)
		}
	})
	d.tries++
}

func (s *Sender) count(err error) {
	if err == nil {
		s.sent.Add(1)
	} else if s.life.Err() == nil {
		s.fail(err)
	}
}

func (s *Sender) fail(err error) {
	s.failed.Add(1)
	if s.problem = err; time.Since(s.warnedAt) >= warnEvery {
		s.warnedAt = time.Now()
		// The caller may hold the loop's mutex, and a log can block.
		s.posts.Go(func() { s.config.Log.Warn("a ticket's notice was not delivered; its owner must await", "error", err) })
	}
}

// Stats returns the counts so far.
func (s *Sender) Stats() Stats { return Stats{Sent: s.sent.Load(), Failed: s.failed.Load()} }

// Problem returns why the last notice that failed did so, or nil if none has.
func (s *Sender) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// Close drops the notices that are yet to be sent.
func (s *Sender) Close() {
	s.mu.Lock()
	s.end()
	for _, timer := range s.repeats {
		timer.Stop()
	}
	s.mu.Unlock()
	s.publishes.Wait()
	s.posts.Wait()
	s.client.CloseIdleConnections()
}
