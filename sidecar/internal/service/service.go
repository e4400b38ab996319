// Package service is the NATS front end: the micro service "natslock". It only frames bytes.
package service

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/internal/dispatch"
)

const (
	name            = "natslock"       // also of the queue group
	hintPrefix      = "natslock.hint." // where sidecars tell each other of changes
	protocolVersion = "1.0.0"
	flushTimeout    = time.Second
)

// Identity says which bucket a service answers for, and tells `nats micro info` who it is.
type Identity struct{ Bucket, Sidecar, Version string }

// Service answers the requests for one bucket.
type Service struct {
	nc       *nats.Conn
	identity Identity
	session  *dispatch.Session
	replies  *replier

	mu      sync.Mutex
	domain  string
	current micro.Service
}

// New returns a service that takes no requests until Serve.
func New(nc *nats.Conn, identity Identity, dispatcher *dispatch.Dispatcher, log *slog.Logger) *Service {
	return &Service{nc: nc, identity: identity, session: dispatcher.Connectionless(), replies: newReplier(nc, dispatcher, log)}
}

// Serve takes requests on the subjects of the bucket in domain, and no longer on any others.
func (s *Service) Serve(domain string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil && s.domain == domain {
		return nil
	}
	s.unsubscribe()
	current, err := micro.AddService(s.nc, s.config(domain))
	if err != nil {
		return fmt.Errorf("cannot take requests over NATS: %w", err)
	}
	s.current, s.domain = current, domain
	s.flush()
	return nil
}

// config has one endpoint for all operations: with one each, an unlock could overtake the lock that it cancels.
func (s *Service) config(domain string) micro.Config {
	return micro.Config{
		Name: name, Version: protocolVersion, QueueGroup: name,
		Description: "Locks with leases, fair queues and fencing tokens",
		Metadata: map[string]string{
			"bucket": s.identity.Bucket, "domain": domain, "sidecar": s.identity.Sidecar, "version": s.identity.Version,
		},
		Endpoint: &micro.EndpointConfig{Subject: protocol.Subject(domain, s.identity.Bucket, "*"), Handler: micro.HandlerFunc(s.handle)},
	}
}

func (s *Service) handle(request micro.Request) {
	// With a reply subject such as $KV.…, the sidecar would write there with its own permissions.
	replyTo, subject := request.Reply(), request.Subject()
	if replyTo == "" || replyTo[0] == '$' || strings.HasPrefix(replyTo, hintPrefix) {
		return
	}
	op := protocol.Op(subject[strings.LastIndexByte(subject, '.')+1:])
	s.session.Handle(request.Data(), op, func(reply protocol.Reply) { s.replies.send(replyTo, reply) })
}

func (s *Service) unsubscribe() {
	if s.current != nil {
		_ = s.current.Stop()
		s.current = nil
	}
}

func (s *Service) flush() {
	if s.nc.IsConnected() {
		_ = s.nc.FlushTimeout(flushTimeout)
	}
}

// StopAccepting leaves the queue group, and returns once the requests that were on their way have started.
func (s *Service) StopAccepting() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsubscribe()
	s.flush()
	handled := make(chan struct{})
	if s.nc.Barrier(func() { close(handled) }) == nil {
		select {
		case <-handled:
		case <-time.After(flushTimeout):
		}
	}
}

// Close sends the replies that are left. Call it after the locker has answered its open requests.
func (s *Service) Close() {
	s.replies.close()
	s.flush()
}
