package scale

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"strconv"

	"github.com/natslock/natslock/protocol"
)

// wire is a plain connection to a sidecar's socket. Unlike the Go client, it sends many requests at once in a
// known order, which is the order in which their tickets queue.
type wire struct {
	conn    net.Conn
	replies *json.Decoder
}

func newWire(conn net.Conn) *wire { return &wire{conn: conn, replies: json.NewDecoder(conn)} }

// expect sends the requests without waiting for answers, and returns once each has been answered with want.
// After an error the wire is of no more use.
func (w *wire) expect(ctx context.Context, want protocol.Result, requests ...protocol.Request) error {
	replies, err := w.exchange(ctx, requests...)
	for i, reply := range replies {
		if reply.Result != want {
			got, _ := json.Marshal(reply)
			return fmt.Errorf("%s of %q by %q was answered %s, want %s", requests[i].Op, requests[i].Key, requests[i].Owner, got, want)
		}
	}
	return err
}

// exchange returns the answers in the order of the requests.
func (w *wire) exchange(ctx context.Context, requests ...protocol.Request) ([]protocol.Reply, error) {
	defer context.AfterFunc(ctx, func() { w.conn.Close() })()
	go w.send(requests)
	replies := make([]protocol.Reply, len(requests))
	for range requests {
		var reply protocol.Reply
		if err := w.replies.Decode(&reply); err != nil {
			return nil, fmt.Errorf("read from the sidecar: %w", err)
		}
		i, err := strconv.Atoi(string(reply.ID))
		if err != nil || i < 0 || i >= len(replies) {
			return nil, fmt.Errorf("the sidecar answered the unknown id %q", reply.ID)
		}
		replies[i] = reply
	}
	return replies, nil
}

// send ignores errors, because a broken connection also fails the reader.
func (w *wire) send(requests []protocol.Request) {
	buffer := bufio.NewWriter(w.conn)
	encoder := json.NewEncoder(buffer)
	for i, request := range requests {
		request.ID = json.RawMessage(strconv.Itoa(i))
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
