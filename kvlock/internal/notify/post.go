package notify

import (
	"bytes"
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/natslock/natslock/internal/webhook"
)

const (
	postWithin = 10 * time.Second
	// One slow path cannot take all the requests that its origin may have open, and origins share no limit.
	// The operator's list bounds how many origins there are.
	maxPerPath, maxPerOrigin = 16, 256

	maxAnswerBytes = 4 << 10 // that are read, so that the connection can be used again
	maxHeaderBytes = 64 << 10

	// maxQueuedFor is how long a notice's first try may wait behind others.
	maxQueuedFor = 15 * time.Minute
)

// newTransport uses no proxy, and a bare transport follows no redirect. So a notice and its Authorization go
// only where the operator has allowed.
func newTransport() *http.Transport {
	return &http.Transport{
		DialContext: (&net.Dialer{Timeout: postWithin}).DialContext, TLSHandshakeTimeout: postWithin, ForceAttemptHTTP2: true,
		MaxIdleConnsPerHost: maxPerPath, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxHeaderBytes,
	}
}

// origin is the posts to one scheme, host and port. Its paths take turns.
type origin struct {
	name   string
	open   int
	paths  map[string]*path
	ready  list.List           // of *path, each with posts that wait and room for one more
	queued map[deliveryID]bool // so that repeats do not pile up behind a slow receiver
}

type path struct {
	name    string
	open    int
	waiting list.List     // of *delivery
	ready   *list.Element // in its origin's list
}

// queuePost checks the URL again, since another sidecar may have accepted it.
func (s *Sender) queuePost(d *delivery) {
	if err := s.Check(d.id.url); err != nil {
		s.pending--
		s.fail(err)
		return
	}
	target, _ := url.Parse(d.id.url)
	o := s.origins[webhook.Origin(target)]
	if o == nil {
		o = &origin{name: webhook.Origin(target), paths: map[string]*path{}, queued: map[deliveryID]bool{}}
		s.origins[o.name] = o
	}
	if o.queued[d.id] {
		s.pending--
		return
	}
	p := o.paths[target.Path]
	if p == nil {
		p = &path{name: target.Path}
		o.paths[p.name] = p
	}
	o.queued[d.id] = true
	if d.id.final {
		p.waiting.PushBack(d)
		o.update(p)
	} else { // a turn holds up the whole queue, so its notice goes first
		p.waiting.PushFront(d)
		if o.update(p); p.ready != nil {
			o.ready.MoveToFront(p.ready)
		}
	}
	s.startPosts(o)
}

// update lists a path as ready, or forgets it, if that is due.
func (o *origin) update(p *path) {
	if p.ready == nil && p.waiting.Len() > 0 && p.open < maxPerPath {
		p.ready = o.ready.PushBack(p)
	}
	if p.open == 0 && p.waiting.Len() == 0 {
		delete(o.paths, p.name)
	}
}

func (s *Sender) startPosts(o *origin) {
	for o.open < maxPerOrigin && o.ready.Len() > 0 && s.life.Err() == nil {
		p := o.ready.Remove(o.ready.Front()).(*path)
		d := p.waiting.Remove(p.waiting.Front()).(*delivery)
		delete(o.queued, d.id)
		if p.ready = nil; d.tooLate() {
			s.pending--
			s.fail(fmt.Errorf("POST to %s: a notice was dropped, as the receiver is too slow for those ahead of it", o.name))
			o.update(p)
			continue
		}
		o.open, p.open = o.open+1, p.open+1
		o.update(p)
		s.posts.Go(func() {
			err := s.post(d)
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.count(err); err == nil {
				s.pending--
			} else {
				s.repeatOrFinish(d)
			}
			o.open, p.open = o.open-1, p.open-1
			o.update(p)
			s.startPosts(o)
		})
	}
}

func (d *delivery) tooLate() bool {
	return time.Since(d.began) > maxQueuedFor || d.tries > 0 && time.Since(d.began) > repeatFinalFor
}

func (s *Sender) post(d *delivery) error {
	ctx, cancel := context.WithTimeout(s.life, postWithin)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, d.id.url, bytes.NewReader(d.body()))
	if err != nil {
		return errors.New("a webhook's URL cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "natslock")
	request.Header["Idempotency-Key"] = nil // it is not sent, but lets net/http try again if a kept connection turns out closed
	if s.config.Authorization != "" {
		request.Header.Set("Authorization", s.config.Authorization)
	}
	response, err := s.web.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("POST to %s: %w", webhook.Origin(request.URL), withoutAnswer(err))
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswerBytes)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("POST to %s: the answer was %d %s", webhook.Origin(request.URL), response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// withoutAnswer keeps only the errors that cannot quote the receiver, whose answer may repeat the URL or the Authorization.
func withoutAnswer(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("there was no answer within %v", postWithin)
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate
	}
	return errors.New("the receiver closed the connection, or does not speak the URL's scheme")
}
