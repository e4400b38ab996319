package scale

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/natslock/natslock/protocol"
)

const repeatAfter = 250 * time.Millisecond

// wire is a plain connection to a sidecar's socket. Unlike the Go client, it sends many requests at once in a
// known order, which is the order in which their tickets queue.
type wire struct {
	conn    net.Conn
	replies *json.Decoder
}

func dialWire(socket string) (*wire, error) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	return &wire{conn: conn, replies: json.NewDecoder(conn)}, nil
}

// expect sends the requests without waiting for answers, and returns once each has been answered with want.
// After an error the wire is of no more use.
func (w *wire) expect(ctx context.Context, want protocol.Result, requests ...protocol.Request) error {
	_, err := w.answered(ctx, want, requests...)
	return err
}

// answered is expect for a caller that needs the answers.
func (w *wire) answered(ctx context.Context, want protocol.Result, requests ...protocol.Request) ([]protocol.Reply, error) {
	replies, err := w.exchange(ctx, requests...)
	for i, reply := range replies {
		if reply.Result != want {
			return nil, unwanted(requests[i], reply, want)
		}
	}
	return replies, err
}

// insist is expect, but repeats the requests that are answered with overloaded. It returns for how long it had to.
func (w *wire) insist(ctx context.Context, want protocol.Result, requests []protocol.Request) (waited time.Duration, err error) {
	for start := time.Now(); ; waited = time.Since(start) {
		replies, err := w.exchange(ctx, requests...)
		var refused []protocol.Request
		for i, reply := range replies {
			if reply.Error != nil && reply.Error.Code == protocol.CodeOverloaded && waited < stepLimit {
				refused = append(refused, requests[i])
			} else if reply.Result != want {
				return waited, unwanted(requests[i], reply, want)
			}
		}
		if requests = refused; len(refused) == 0 {
			return waited, err
		}
		if err := sleep(ctx, repeatAfter); err != nil {
			return waited, err
		}
	}
}

func unwanted(request protocol.Request, reply protocol.Reply, want protocol.Result) error {
	return fmt.Errorf("%s of %q by %q was answered %s, want %s", request.Op, request.Key, request.Owner, inJSON(reply), want)
}

// exchange returns the answers in the order of the requests.
func (w *wire) exchange(ctx context.Context, requests ...protocol.Request) ([]protocol.Reply, error) {
	messages, err := w.collect(ctx, len(requests), requests...)
	if err != nil {
		return nil, err
	}
	replies := make([]protocol.Reply, len(requests))
	for _, reply := range messages {
		i, err := strconv.Atoi(string(reply.ID))
		if err != nil || i < 0 || i >= len(replies) {
			return nil, fmt.Errorf("the sidecar answered the unknown id %q", reply.ID)
		}
		replies[i] = reply
	}
	return replies, nil
}

// collect sends the requests, and returns the next count messages, which may be events or answers to earlier requests.
func (w *wire) collect(ctx context.Context, count int, requests ...protocol.Request) ([]protocol.Reply, error) {
	defer context.AfterFunc(ctx, func() { w.conn.Close() })()
	go w.send(requests)
	messages := make([]protocol.Reply, count)
	for i := range messages {
		_ = w.conn.SetReadDeadline(time.Now().Add(stepLimit)) // fails only if the read will
		if err := w.replies.Decode(&messages[i]); err != nil {
			return nil, fmt.Errorf("read from the sidecar: %w", err)
		}
	}
	return messages, nil
}

func inJSON(reply protocol.Reply) []byte {
	text, _ := json.Marshal(reply)
	return text
}

// send ignores errors, because a broken connection also fails the reader.
func (w *wire) send(requests []protocol.Request) {
	buffer := bufio.NewWriter(w.conn)
	encoder := json.NewEncoder(buffer)
	for i, request := range requests {
		request.ID = protocol.ID(strconv.Itoa(i))
		_ = encoder.Encode(request)
	}
	_ = buffer.Flush()
}

func numbered(count int, request func(i int) protocol.Request) []protocol.Request {
	requests := make([]protocol.Request, count)
	for i := range requests {
		requests[i] = request(i)
	}
	return requests
}
