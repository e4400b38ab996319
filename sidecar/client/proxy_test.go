package client_test

import (
	"bufio"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

// proxy stands between a client and the real sidecar.
type proxy struct {
	older     bool // it refuses the ops and fields that the first release lacked
	loseLocks bool // lock requests take effect, but their answers never arrive
}

func (p proxy) refusal(req protocol.Request) []byte {
	refused := &protocol.Error{Code: protocol.CodeInvalidRequest}
	switch {
	case p.older && (req.Op == protocol.OpCancel || req.Op == protocol.OpAwait || req.Op == protocol.OpHistory || req.Op == protocol.OpExplain):
		refused.Field, refused.Message = "op", "op must be one of lock, unlock, renew, force_unlock, status, list, watch"
	case p.older && req.Unused:
		refused.Field, refused.Message = "unused", `unlock has no field "unused"; it takes key, lease, owner, token`
	case p.older && req.Failed != "":
		refused.Field, refused.Message = "failed", `unlock has no field "failed"`
	case p.older && req.Ticket:
		refused.Field, refused.Message = "ticket", `lock has no field "ticket"`
	case p.older && req.Pool != nil:
		refused.Field, refused.Message = "pool", `lock has no field "pool"`
	default:
		return nil
	}
	return marshal(req.ErrorReply(refused))
}

func (p proxy) losesAnswerTo(req protocol.Request) bool {
	return p.loseLocks && req.Op == protocol.OpLock
}

func marshal(v any) []byte {
	line, err := json.Marshal(v)
	check(err)
	return append(line, '\n')
}

func (r *rig) clientBehind(p proxy) *client.Client {
	if r.transport == overNATS {
		return r.behindOnNATS(p)
	}
	dir, err := os.MkdirTemp(filepath.Dir(r.sidecar.Socket), "")
	r.must(err)
	listener, err := net.Listen("unix", filepath.Join(dir, "sock"))
	r.must(err)
	defer listener.Close()
	c := r.dial(listener.Addr().String())
	near, err := listener.Accept()
	r.must(err)
	far, err := net.Dial("unix", r.sidecar.Socket)
	r.must(err)
	go func() {
		for lines := bufio.NewScanner(far); lines.Scan(); {
			_, _ = near.Write([]byte(lines.Text() + "\n")) // whole lines, so that a refusal never splits one
		}
	}()
	go p.forward(near, far)
	return c
}

func (p proxy) forward(near, far net.Conn) {
	defer near.Close()
	defer far.Close()
	for requests := json.NewDecoder(near); ; {
		var req protocol.Request
		if requests.Decode(&req) != nil {
			return
		}
		if p.losesAnswerTo(req) {
			req.ID = json.RawMessage("0") // the client's ids start at 1
		}
		if refusal := p.refusal(req); refusal != nil {
			_, _ = near.Write(refusal)
		} else {
			_, _ = far.Write(marshal(req))
		}
	}
}

func (r *rig) behindOnNATS(p proxy) *client.Client {
	nc := r.server.Connect()
	bucket := strings.TrimPrefix(nc.NewInbox(), nats.InboxPrefix)
	_, err := nc.Subscribe(protocol.Subject("", bucket, "*"), func(msg *nats.Msg) {
		var req protocol.Request
		check(json.Unmarshal(msg.Data, &req))
		if p.losesAnswerTo(req) {
			msg.Reply = "nowhere"
		}
		if refusal := p.refusal(req); refusal != nil {
			_ = msg.Respond(refusal)
		} else {
			_ = nc.PublishRequest(protocol.Subject("", protocol.DefaultBucket, req.Op), msg.Reply, msg.Data)
		}
	})
	r.must(err)
	return r.keep(client.OverNATS(nc, bucket, ""))
}
