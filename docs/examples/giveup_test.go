//go:build ci

package examples_test

import (
	"bufio"
	"encoding/json"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock/natstest"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/sidecartest"
)

// doubtful stands in for a sidecar that answers every lock with unavailable. It records what a client sends next.
type doubtful struct {
	unknown []string // what it refuses, as an older sidecar does

	mu    sync.Mutex
	lease string
	sent  []string
}

func (d *doubtful) answer(op protocol.Op, line []byte) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	var req protocol.Request
	if err := json.Unmarshal(line, &req); err != nil {
		panic(err)
	}
	if op == "" {
		op = req.Op
	}
	what, field := string(op), "op"
	if req.Unused {
		what, field = "unlock unused", "unused"
	}
	if op == protocol.OpLock {
		d.lease = req.Lease
		return []byte(`{"result":"error","error":{"code":"unavailable","message":"the store is away"}}`)
	}
	if req.Lease == d.lease {
		d.sent = append(d.sent, what)
	}
	if slices.Contains(d.unknown, what) {
		return []byte(`{"result":"error","error":{"code":"invalid_request","field":"` + field + `","message":"unknown"}}`)
	}
	return []byte(`{"result":"success"}`)
}

func (d *doubtful) serve(r *rig) *sidecartest.Sidecar {
	server := natstest.Start(r.T)
	nc := server.Connect()
	for _, op := range []protocol.Op{protocol.OpLock, protocol.OpUnlock, protocol.OpCancel} {
		_, err := nc.Subscribe(protocol.Subject("", protocol.DefaultBucket, op), func(msg *nats.Msg) { _ = msg.Respond(d.answer(op, msg.Data)) })
		r.must(err)
	}
	r.must(nc.Flush())
	listener, err := net.Listen("unix", filepath.Join(filepath.Dir(r.near.Socket), "doubtful.sock"))
	r.must(err)
	r.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go d.serveConn(conn)
		}
	}()
	return &sidecartest.Sidecar{Socket: listener.Addr().String(), URL: server.URL()}
}

func (d *doubtful) serveConn(conn net.Conn) {
	defer conn.Close()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		_, _ = conn.Write(append(d.answer("", lines.Bytes()), '\n'))
	}
}

func TestGivingUp(t *testing.T) {
	t.Parallel()
	const away = "the store is away"
	python, node, shell := []string{"python3", "python/count.py", "f"}, []string{"node", "node/count.mjs", "f"}, []string{"shell/count.sh", "f"}
	named := []string{"python3", "python/approval.py", "submit", "42", "wf-7"}
	unused, fallback, cancel := []string{"unlock unused"}, []string{"unlock unused", "unlock"}, []string{"cancel"}
	for name, c := range map[string]struct {
		command, unknown, want []string
		code                   int
		output                 string
	}{
		"python":             {python, nil, unused, 1, away},
		"python, older":      {python, unused, fallback, 1, away},
		"node":               {node, nil, unused, 1, away},
		"node, older":        {node, unused, fallback, 1, away},
		"shell":              {shell, nil, unused, 75, away},
		"shell, older":       {shell, unused, fallback, 75, away},
		"named lease":        {named, nil, cancel, 1, away},
		"named lease, older": {named, cancel, cancel, 1, "may still hold orders/42"},
	} {
		t.Run(name, func(t *testing.T) {
			r, d := newRig(t), &doubtful{unknown: c.unknown}
			r.start(d.serve(r), c.command...).exits(c.code, c.output)
			d.mu.Lock()
			defer d.mu.Unlock()
			if !slices.Equal(d.sent, c.want) {
				t.Errorf("after the lock, its lease was sent with %q, want %q", d.sent, c.want)
			}
		})
	}
}
