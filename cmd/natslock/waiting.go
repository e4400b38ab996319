package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

// redrawInterval is how often a live view is redrawn.
const redrawInterval = time.Second

// waitingLine is one line on standard error that shows whom a request waits for.
type waitingLine struct {
	client *client.Client
	keys   chan string // the key that is being waited for, when it changes
	began  time.Time
	drawn  bool
}

// showWaiting sets opts to draw the line where a person can see it. The function that it returns erases the line.
func (r *lockRequest) showWaiting(c *client.Client, opts *client.Options) (erase func()) {
	if r.quiet || !canRedraw(os.Stderr) {
		return func() {}
	}
	line := &waitingLine{client: c, keys: make(chan string, 1), began: time.Now()}
	before := opts.OnWaiting
	opts.OnWaiting = func(event client.Message) {
		if before != nil {
			before(event)
		}
		line.waitsFor(event)
	}
	ctx, stop := context.WithCancel(context.Background())
	erased := make(chan struct{})
	go func() {
		defer close(erased)
		line.follow(ctx)
		line.draw("")
	}()
	return func() {
		stop()
		<-erased
	}
}

// waitsFor never blocks, so a slow terminal cannot hold up a grant.
func (l *waitingLine) waitsFor(event client.Message) {
	select {
	case <-l.keys:
	default:
	}
	l.keys <- event.Key
}

func (l *waitingLine) follow(ctx context.Context) {
	key := ""
	for tick := time.Tick(redrawInterval); ; {
		select {
		case <-ctx.Done():
			return
		case next := <-l.keys:
			if next == key {
				continue
			}
			key = next
		case <-tick:
		}
		if key != "" {
			l.refresh(ctx, key)
		}
	}
}

func (l *waitingLine) refresh(ctx context.Context, key string) {
	status, err := l.client.Status(ctx, key)
	if ctx.Err() == nil {
		l.draw(waitingText(key, status, err, time.Since(l.began)))
	}
}

func waitingText(key string, status protocol.Status, err error, waited time.Duration) string {
	state := display.Summary(status, time.Now())
	if err != nil {
		state = display.Text(plain(err))
	}
	return fmt.Sprintf("waiting %v for %s: %s", waited.Truncate(time.Second), display.Text(key), state)
}

func (l *waitingLine) draw(text string) {
	if text == "" && !l.drawn || inBackground(os.Stderr) {
		return
	}
	l.drawn = true
	columns, _ := terminalSize(os.Stderr)
	fmt.Fprint(os.Stderr, "\r"+display.Fit(text, columns-3)+eraseRestOfLine) // leaves room for an echoed ^C
}
