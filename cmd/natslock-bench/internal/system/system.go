// Package system starts the lock services that are measured, as real processes on loopback with fsync on every write.
package system

import (
	"context"
	"time"
)

// Name is a service and the way in to it.
type Name string

// The systems.
const (
	NatslockSocket Name = "natslock"
	NatslockNATS   Name = "natslock-nats"
	Etcd           Name = "etcd"
	Redis          Name = "redis"
)

// Names returns every system.
func Names() []Name { return []Name{NatslockSocket, NatslockNATS, Etcd, Redis} }

// lease outlasts every turn, so that no system spends time on renewals.
const lease = time.Minute

// Cluster is a running system.
type Cluster interface {
	// Connect opens a connection of the client's own. Node 0 is the leader, where there is one.
	Connect(ctx context.Context, node int) (Client, error)
	// Writes counts the changes that the store has accepted, once however many nodes keep them.
	Writes(ctx context.Context) (uint64, error)
	Usage() (Usage, error)
	Close()
}

// Client takes one lock at a time.
type Client interface {
	// Lock waits for as long as ctx lasts.
	Lock(ctx context.Context, key string) (Unlock, error)
	Close() error
}

// Unlock gives a lock back.
type Unlock func(context.Context) error

// Start returns a new, empty cluster once it takes writes.
func (p *Programs) Start(ctx context.Context, name Name, nodes int) (Cluster, error) {
	switch name {
	case Etcd:
		return p.startEtcd(ctx, nodes)
	case Redis:
		return p.startRedis(ctx, nodes)
	case NatslockNATS:
		cluster, err := p.StartNatslock(ctx, nodes)
		return overNATS{cluster}, err
	default:
		return p.StartNatslock(ctx, nodes)
	}
}

// leaderFirst rotates the addresses of the nodes.
func leaderFirst(addresses []string, leader int) []string {
	return append(addresses[leader:len(addresses):len(addresses)], addresses[:leader]...)
}
