// Package embedded runs a NATS server inside the sidecar, set up so that no acknowledged lock is lost.
package embedded

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/sidecar/connect"
)

const (
	startTimeout = time.Minute
	startPoll    = 25 * time.Millisecond
)

// Options are the sidecar's settings that bear on its server. An empty one is unset.
type Options struct {
	Name       string
	DataDir    string
	Listen     string // a host and port, or Off
	ConfigFile string

	// Login is how the sidecar logs in. A server whose file names no users demands its password or token of everyone.
	Login connect.Settings

	Log *slog.Logger
}

// Server is a NATS server with JetStream.
type Server struct {
	nats    *server.Server
	options *server.Options
	login   connect.Settings
	log     *logger
	dirLock *dirLock
}

// New returns a server that has not started, or what is wrong with its settings.
func New(options Options) (*Server, error) {
	natsOptions, err := options.forServer()
	if err != nil {
		return nil, err
	}
	s := &Server{options: natsOptions, login: options.Login, log: newLogger(options.Log)}
	if s.nats, err = server.NewServer(natsOptions); err != nil {
		return nil, badFile(options.ConfigFile, err)
	}
	s.nats.SetLogger(s.log, false, false)
	// Only now are the hosts' defaults filled in, and the anonymous user that a lone system account implies.
	if err := checkListeners(natsOptions); err != nil {
		s.nats.Shutdown()
		return nil, err
	}
	return s, nil
}

// Start takes the data directory and returns once the server takes connections. Call Stop even if it fails.
func (s *Server) Start() (err error) {
	if s.dirLock, err = lockDataDir(s.options.StoreDir); err != nil {
		return err
	}
	if err := s.checkOrigin(); err != nil {
		return err
	}
	s.nats.Start()
	if s.options.DontListen && s.Clustered() && len(s.log.fatal) == 0 {
		s.startRouting()
	}
	for deadline := time.Now().Add(startTimeout); len(s.log.fatal) > 0 || !s.nats.ReadyForConnections(startPoll); {
		select {
		case err := <-s.log.fatal:
			return err
		case <-time.After(time.Millisecond):
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the embedded server did not start in %v; set NATSLOCK_LOG_LEVEL=debug to see why", startTimeout)
		}
	}
	return nil
}

// startRouting stands in for the server's own call, which waits for ever for a client port that is off.
func (s *Server) startRouting() {
	ready := make(chan struct{})
	close(ready)
	s.nats.StartRouting(ready)
}

// Failed delivers an error from which the server will not recover.
func (s *Server) Failed() <-chan error { return s.log.fatal }

// Dial connects to the server inside the process.
func (s *Server) Dial(options ...nats.Option) (*nats.Conn, error) {
	login := s.login
	login.URL = "nats://embedded"
	if !s.options.TLSMap { // there is no wire to protect
		login.CA, login.Cert, login.Key, login.TLSFirst = "", "", "", false
	}
	if s.options.ConfigFile == "" {
		login.Creds, login.NKey = "", ""
	}
	return login.Dial(append(options, nats.InProcessServer(s.nats))...)
}

// Stop shuts the server down and frees its data directory.
func (s *Server) Stop() {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	if s.dirLock != nil {
		s.dirLock.release()
	}
}

// URL returns where clients reach the server, or "" if its port is off.
func (s *Server) URL() string {
	if s.options.DontListen {
		return ""
	}
	return s.nats.ClientURL()
}

// DataDir returns the directory of the store.
func (s *Server) DataDir() string { return s.options.StoreDir }

// Clustered reports whether the server is one of a cluster.
func (s *Server) Clustered() bool { return s.options.Cluster.Port != 0 }

// Linked reports whether the server is joined to others, as a leaf node, hub or gateway.
func (s *Server) Linked() bool {
	return len(s.options.LeafNode.Remotes) > 0 || s.options.LeafNode.Port != 0 || s.options.Gateway.Port != 0
}

// TrustsEveryone reports whether any of the server's ports takes connections without authentication.
func (s *Server) TrustsEveryone() bool {
	for _, l := range listeners(s.options) {
		if l.port != 0 && !l.guarded && !l.readOnly {
			return true
		}
	}
	return false
}
