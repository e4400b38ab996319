package kvlock

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/natslock/natslock/protocol"
)

const (
	maxOpenScans = 256
	scanWithin   = protocol.AnswerWithin - time.Second
)

// beginScan takes a place in l.scans, which the caller gives back once its answer is queued.
func (l *Locker) beginScan() *protocol.Error {
	select {
	case l.scans <- struct{}{}:
		return nil
	default:
	}
	if l.life.Err() != nil {
		return unavailable(stopping)
	}
	message := fmt.Sprintf("%d list or watch requests, or status requests with a limit, are being served; try later", maxOpenScans)
	return &protocol.Error{Code: protocol.CodeOverloaded, Message: message}
}

// startScan serves a list or a watch on a goroutine of its own, as each goes through the bucket's keys.
func (s *Session) startScan(request protocol.Request, send func(protocol.Reply)) (withdraw func()) {
	l := s.locker
	if fault := l.beginScan(); fault != nil {
		return l.refuse(request, send, fault)
	}
	ctx, cancel := context.WithTimeout(l.life, scanWithin)
	watchLife, endWatch := s.life, func() {}
	if request.Op == protocol.OpWatch {
		watchLife, endWatch = context.WithCancel(s.life)
	}
	var once sync.Once
	succeeded := false // only calls made by l.replies use it
	answer := func(reply protocol.Reply, err error) {
		once.Do(func() {
			if reply.ID, reply.Result = request.ID, protocol.ResultSuccess; err != nil {
				endWatch()
				reply = request.ErrorReply(unavailable("the store did not answer: " + cmp.Or(l.health.Err(), err).Error()))
			}
			l.replies.Add(func() {
				succeeded = err == nil
				send(reply)
			})
			<-l.scans
		})
		l.replies.Flush()
	}
	sendEvent := func(event protocol.Reply) {
		if succeeded { // no event goes ahead of the answer
			send(event)
		}
	}
	// The answer does not wait for the goroutine, whose calls to the connection may block past ctx.
	context.AfterFunc(ctx, func() { answer(protocol.Reply{}, ctx.Err()) })
	go func() {
		defer cancel()
		switch err := l.WaitReady(ctx); {
		case err != nil:
			answer(protocol.Reply{}, err)
		case request.Op == protocol.OpWatch:
			answer(protocol.Reply{}, l.watches.Add(ctx, watchLife, request, sendEvent))
		default:
			answer(l.scanner.List(ctx, request))
		}
	}()
	return cancel
}

// awaitScans returns when every list, watch and search for waiters has its answer queued. No more can start afterwards.
func (l *Locker) awaitScans() {
	for range maxOpenScans {
		l.scans <- struct{}{}
	}
}
