// Package natstest runs real JetStream servers inside a test: one alone, a cluster of three, or a hub
// with leaf nodes. Each has its own loopback ports and directory, and stops when the test ends.
// A [Link] breaks the network between any two parties.
package natstest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

const (
	loopback = "127.0.0.1"

	timeout      = time.Minute // generous: only a failing test waits this long
	pollInterval = 10 * time.Millisecond

	// Below the range that kernels give to outgoing connections, so a stopped server finds its port still free.
	firstPort, lastPort = 12000, 32000
	portAttempts        = 100
)

// A process tries the ports in order, so it hands none out twice. It starts at a random one, to keep clear of other processes.
var (
	portOffset = rand.IntN(lastPort - firstPort)
	portsTried atomic.Int64
)

// WaitFor returns once condition holds, and fails the test with what it waited for after a minute.
func WaitFor(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", timeout, what)
		}
	}
}

// FreePort returns a loopback port that nothing listens on, for a server that must keep it over a restart.
func FreePort() (port int, err error) {
	for range portAttempts {
		port = firstPort + (portOffset+int(portsTried.Add(1)))%(lastPort-firstPort)
		var listener net.Listener
		if listener, err = net.Listen("tcp", address(port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, fmt.Errorf("find a free loopback port: %w", err)
}

func freePort(t testing.TB) int {
	t.Helper()
	port, err := FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return port
}

func address(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
