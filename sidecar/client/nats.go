package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/protocol"
)

// denialCheck is how long a request is silent before the link looks for a refused permission,
// which NATS reports to the connection and not to the request.
const denialCheck = 500 * time.Millisecond

// natsLink takes all its replies on one subscription, each under its flight's id.
type natsLink struct {
	nc             *nats.Conn
	bucket, domain string
	inbox          string // ends with a dot
	replies        *nats.Subscription
	router         router
}

func newNATSLink(nc *nats.Conn, bucket, domain string) (*natsLink, error) {
	if err := protocol.CheckName(bucket); err != nil {
		return nil, invalid("bucket", "bucket: "+err.Error())
	}
	if err := protocol.CheckName(domain); domain != "" && err != nil {
		return nil, invalid("domain", "domain: "+err.Error())
	}
	l := &natsLink{nc: nc, bucket: bucket, domain: domain, inbox: nc.NewInbox() + "."}
	var err error
	if l.replies, err = nc.Subscribe(l.inbox+"*", l.receive); err != nil {
		return nil, unavailable("subscribing to replies: %w", err)
	}
	l.replies.SetClosedHandler(func(string) { l.router.failAll(unavailable("%w", nats.ErrConnectionClosed)) })
	return l, nil
}

func (l *natsLink) send(_ context.Context, f *flight) error {
	body, err := json.Marshal(f.req)
	if err != nil {
		return err
	}
	if err := l.checkConnected(); err != nil {
		return err
	}
	id, subject, before := l.router.add(f), protocol.Subject(l.domain, l.bucket, f.req.Op), l.nc.LastError()
	check := time.AfterFunc(denialCheck, func() { l.reportDenial(id, subject, before) })
	f.forget = func() {
		check.Stop()
		l.router.remove(id)
	}
	if err := l.nc.PublishRequest(subject, l.inbox+strconv.FormatUint(id, 10), body); err != nil {
		f.forget()
		return unavailable("publishing to %s: %w", subject, err)
	}
	return nil
}

// checkConnected keeps requests out of the reconnect buffer, from which they could land long after.
func (l *natsLink) checkConnected() error {
	switch status := l.nc.Status(); status {
	case nats.CONNECTED:
		return nil
	case nats.CLOSED:
		return unsentError{unavailable("%w", nats.ErrConnectionClosed)}
	default:
		return unsentError{unavailable("the NATS connection is %s", strings.ToLower(status.String()))}
	}
}

func (l *natsLink) reportDenial(id uint64, subject string, before error) {
	err := l.nc.LastError()
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return
	}
	publishDenied := !errors.Is(err, before) && strings.Contains(err.Error(), strconv.Quote(subject))
	if publishDenied || strings.Contains(err.Error(), l.inbox) {
		l.router.deliver(id, delivery{err: fmt.Errorf("%w: %w", ErrDenied, err)})
	}
}

func (l *natsLink) receive(msg *nats.Msg) {
	id, err := strconv.ParseUint(strings.TrimPrefix(msg.Subject, l.inbox), 10, 64)
	if err != nil {
		return
	}
	var d delivery
	if len(msg.Data) == 0 && msg.Header.Get("Status") == "503" {
		d.err = unsentError{unavailable("no sidecar serves %s: %w", protocol.Subject(l.domain, l.bucket, "*"), nats.ErrNoResponders)}
	} else {
		d.Message, d.err = decode(msg.Data)
	}
	l.router.deliver(id, d)
}

func (l *natsLink) close() { _ = l.replies.Unsubscribe() }
