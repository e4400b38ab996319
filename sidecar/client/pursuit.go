package client

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/natslock/natslock/protocol"
)

const (
	// retryGrace is how long after its own waiting time a request may still be sent again.
	retryGrace = 3 * time.Second
	// replyWithin is the sidecar's promise, and time for the way there and back.
	replyWithin = protocol.AnswerWithin + time.Second

	firstPause = 5 * time.Millisecond // between tries; it doubles
	maxPause   = 250 * time.Millisecond
)

// pursuit sends one request, again where that is safe, until it has a definite answer.
type pursuit struct {
	*exchange
	req     protocol.Request
	onEvent func(Message)

	once       bool          // never send it again
	urgency    time.Duration // where not zero, the longest pause between tries, which go on until the context ends
	queueUntil instant
	attempts   int // used up, as far as events have told

	newest   *flight
	heardAt  instant // the newest flight was sent, or reported an attempt
	retryBy  instant
	inDoubt  bool // a flight that is closed may have had an effect
	watchdog watchdog
}

func (c *Client) pursue(req protocol.Request, onEvent func(Message)) *pursuit {
	return &pursuit{exchange: c.newExchange(), req: req, onEvent: onEvent}
}

// do returns the success that answers req, or an error.
func (c *Client) do(ctx context.Context, req protocol.Request) (delivery, error) {
	p := c.pursue(req, nil)
	defer p.close()
	return p.run(ctx)
}

// run leaves the flight that succeeded open, for the events that follow its reply.
func (p *pursuit) run(ctx context.Context) (delivery, error) {
	if err := p.begin(); err != nil {
		return delivery{}, err
	}
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		answer, err := p.try(ctx)
		if err == nil || !p.mayRetry(err) {
			return answer, err
		}
		if p.urgency > 0 {
			pause = min(pause, p.urgency)
		}
		p.sleep(ctx, pause)
		if stop := p.interrupted(ctx); stop != nil {
			return delivery{}, interruptedAfter(stop, err)
		}
	}
}

// begin checks the request here too, since encoding it would turn bad UTF-8 into another key.
func (p *pursuit) begin() error {
	p.req.ID = nil
	req, err := p.req.Checked()
	if err != nil {
		return refuse(err)
	}
	start := now()
	p.req, p.queueUntil, p.retryBy = req, start.add(req.Wait.Duration()), start.add(req.Patience()+retryGrace)
	return nil
}

// rest is the request with what is left of its wait or its attempts.
func (p *pursuit) rest() protocol.Request {
	req := p.req
	if req.Wait > 0 {
		req.Wait = min(req.Wait, millisUp(max(p.queueUntil.left(), 0)))
	}
	if req.MaxAttempts > 1 {
		req.MaxAttempts = max(req.MaxAttempts-p.attempts, 1)
	}
	return req
}

func (p *pursuit) launch(ctx context.Context) error {
	f, err := p.send(ctx, p.rest())
	if err == nil {
		p.newest, p.heardAt = f, f.sentAt
	}
	return err
}

func (p *pursuit) try(ctx context.Context) (delivery, error) {
	if err := p.launch(ctx); err != nil {
		return delivery{}, err
	}
	answerBy, checkAt := p.answerBy(), p.nextCheck()
	for {
		d, err := p.next(ctx, min(answerBy, checkAt))
		switch {
		case errors.Is(err, errSilence) && answerBy.passed():
			return delivery{}, unavailable("the sidecar did not answer in time")
		case errors.Is(err, errSilence):
			p.check(ctx)
			checkAt = p.nextCheck()
		case err != nil:
			return delivery{}, err
		case d.Event != "":
			if p.noteEvent(d) {
				answerBy, checkAt = p.answerBy(), p.nextCheck()
			}
		case !p.answersCheck(ctx, d):
			return d, p.settle(d)
		}
	}
}

func (p *pursuit) answerBy() instant {
	rest := p.rest()
	if p.attempts > 0 {
		return p.heardAt.add(rest.Delay() + rest.Patience() + replyWithin)
	}
	return p.heardAt.add(rest.Patience() + replyWithin)
}

// noteEvent reports whether the event told of an attempt, which moves the times that follow from it.
func (p *pursuit) noteEvent(d delivery) bool {
	p.client.reached.Store(true)
	if p.onEvent != nil {
		p.onEvent(d.Message)
	}
	if d.Event != protocol.EventWaiting || p.req.MaxAttempts <= 1 {
		return false
	}
	p.attempts++
	p.heardAt = now()
	p.retryBy = p.heardAt.add(p.req.Delay() + p.rest().Patience() + retryGrace)
	return true
}

// settle closes a flight that did not succeed, and returns its error.
func (p *pursuit) settle(d delivery) error {
	err := d.err
	if err == nil {
		p.client.reached.Store(true)
		err = d.Err()
	}
	if err != nil {
		p.drop(d.flight)
		p.inDoubt = p.inDoubt || errors.Is(err, ErrUnavailable) && !isUnsent(err)
	}
	return err
}

func (p *pursuit) mayRetry(err error) bool {
	switch {
	case p.once || p.urgency == 0 && p.retryBy.passed() || errors.Is(err, nats.ErrConnectionClosed):
		return false
	case isUnsent(err):
		return p.client.reached.Load()
	default:
		return errors.Is(err, ErrOverloaded) || errors.Is(err, ErrUnavailable) && p.repeatable()
	}
}

// repeatable is false where a second copy could remove the next holder, or deny what the first one did.
func (p *pursuit) repeatable() bool {
	return p.req.Op != protocol.OpForceUnlock && (p.req.Op != protocol.OpUnlock || p.req.Lease != "")
}

// mayHaveLanded reports whether any copy of a request that failed could still have an effect.
func (p *pursuit) mayHaveLanded() bool { return p.inDoubt || len(p.flights) > 0 }

func millisUp(d time.Duration) protocol.Millis {
	m := protocol.MillisOf(d)
	switch rest := d % time.Millisecond; {
	case rest > 0:
		return m + 1
	case rest < 0:
		return m - 1 // stays negative, and so is refused
	}
	return m
}
