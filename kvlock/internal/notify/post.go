package notify

import (
	"bytes"
	"container/list"
	"errors"
	"fmt"
	"io"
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
)

func newClient() *http.Client {
	return &http.Client{
		Timeout:       postWithin,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		// No proxy is used, so a notice and its Authorization go only where the operator has allowed.
		Transport: &http.Transport{ForceAttemptHTTP2: true, MaxIdleConnsPerHost: maxPerPath, IdleConnTimeout: time.Minute},
	}
}

// origin is the posts to one scheme, host and port. Its paths take turns.
type origin struct {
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
		o = &origin{paths: map[string]*path{}, queued: map[deliveryID]bool{}}
		s.origins[webhook.Origin(target)] = o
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
	if d.final {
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
		o.open, p.open, p.ready = o.open+1, p.open+1, nil
		delete(o.queued, d.id)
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

func (s *Sender) post(d *delivery) error {
	request, err := http.NewRequestWithContext(s.life, http.MethodPost, d.id.url, bytes.NewReader(d.body()))
	if err != nil {
		return errors.New("a webhook's URL cannot be used")
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "natslock")
	if s.config.Authorization != "" {
		request.Header.Set("Authorization", s.config.Authorization)
	}
	response, err := s.client.Do(request)
	if err != nil {
		return fmt.Errorf("POST to %s: %w", webhook.Origin(request.URL), errors.Unwrap(err)) // the outer error has the whole URL
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, maxAnswerBytes)
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("POST to %s: the answer was %d %s", webhook.Origin(request.URL), response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}
