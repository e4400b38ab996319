package kvlock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/kvlock"
	"github.com/natslock/natslock/protocol"
)

func Example() {
	ctx := context.Background()
	nc, err := nats.Connect("nats://nats.example:4222", nats.MaxReconnects(-1), nats.ReconnectBufSize(-1))
	if err != nil {
		log.Fatal(err)
	}
	locker, err := kvlock.Open(ctx, nc, kvlock.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	defer locker.Close()

	grant := locker.Do(ctx, protocol.Request{Op: protocol.OpLock, Key: "orders/42", MaxDuration: 60_000, Wait: 5_000})
	if grant.Result != protocol.ResultSuccess {
		fmt.Println("not obtained:", grant.Reason, grant.Error)
		return
	}
	defer locker.Do(ctx, protocol.Request{Op: protocol.OpUnlock, Key: "orders/42", Lease: grant.Lease})
	fmt.Println("working under the token", grant.Token)
}
