package main

import (
	"bufio"
	"encoding/json"
	"net"
	"sync"
	"time"

	"github.com/natslock/natslock/protocol"
)

// exchange is a request, and its reply if one came. The sidecar acted on it no earlier than Sent,
// and, if the reply is definite, no later than Answered.
type exchange struct {
	Request        protocol.Request
	Reply          protocol.Reply
	Sent, Answered time.Time
}

func (e exchange) definite() bool {
	return e.Reply.Result != "" && e.Reply.Result != protocol.ResultError
}

// record has the exchanges in the order of their requests. It is in the test's process, so no kill loses any.
type record struct {
	mu        sync.Mutex
	exchanges []*exchange
}

func (r *record) sent(request protocol.Request) *exchange {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := &exchange{Request: request, Sent: time.Now()}
	r.exchanges = append(r.exchanges, e)
	return e
}

func (r *record) answered(e *exchange, reply protocol.Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.Reply, e.Answered = reply, time.Now()
}

func (r *record) of(key string) (exchanges []exchange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.exchanges {
		if e.Request.Key == key {
			exchanges = append(exchanges, *e)
		}
	}
	return exchanges
}

// tap returns a socket that leads to a sidecar's, and records what passes.
func (r *rig) tap(socket string) string {
	listener, err := net.Listen("unix", socket+".tap")
	r.must(err)
	r.Cleanup(func() { listener.Close() })
	go func() {
		for {
			worker, err := listener.Accept()
			if err != nil {
				return
			}
			go r.record.relay(worker, socket)
		}
	}()
	return listener.Addr().String()
}

func (r *record) relay(worker net.Conn, socket string) {
	sidecar, err := net.Dial("unix", socket)
	if err != nil {
		worker.Close()
		return
	}
	var mu sync.Mutex
	open := map[string]*exchange{} // by id
	go copyLines(sidecar, worker, func(request protocol.Request) {
		mu.Lock()
		defer mu.Unlock()
		open[string(request.ID)] = r.sent(request)
	})
	copyLines(worker, sidecar, func(reply protocol.Reply) {
		mu.Lock()
		defer mu.Unlock()
		if e := open[string(reply.ID)]; e != nil && reply.Result != "" {
			r.answered(e, reply)
		}
	})
}

// copyLines shows each message to see before it passes it on.
func copyLines[Message protocol.Request | protocol.Reply](to, from net.Conn, see func(Message)) {
	defer to.Close()
	for lines := bufio.NewReader(from); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var message Message
		if json.Unmarshal(line, &message) == nil {
			see(message)
		}
		if _, err := to.Write(line); err != nil {
			return
		}
	}
}
