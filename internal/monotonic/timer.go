package monotonic

import (
	"sync"
	"time"
)

// Timer is a [time.Timer] that counts through a suspend, after which it is at most MaxSleep late.
type Timer struct {
	C     <-chan time.Time
	timer *time.Timer
}

// long has the timers that are longer than MaxSleep. One check serves them all, because waking each
// that often would take half a core for 10,000 locks.
var long = timerSet{now: Now, due: map[*time.Timer]time.Duration{}}

type timerSet struct {
	now func() time.Duration

	mu       sync.Mutex
	due      map[*time.Timer]time.Duration
	checking bool
}

// NewTimer returns a timer that fires after d. The caller must stop it, even if it has fired.
func NewTimer(d time.Duration) Timer {
	timer := time.NewTimer(d)
	if d > MaxSleep {
		long.add(timer, d)
	}
	return Timer{C: timer.C, timer: timer}
}

// Stop frees the timer.
func (t Timer) Stop() {
	long.remove(t.timer)
	t.timer.Stop()
}

func (s *timerSet) add(timer *time.Timer, d time.Duration) {
	now := s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.due[timer] = max(now+d, d); !s.checking { // the sum overflows for a wait without end
		s.checking = true
		time.AfterFunc(MaxSleep, s.check)
	}
}

func (s *timerSet) remove(timer *time.Timer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.due, timer)
}

func (s *timerSet) check() {
	now := s.now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for timer, due := range s.due {
		if due <= now {
			timer.Reset(0)
			delete(s.due, timer)
		}
	}
	if s.checking = len(s.due) > 0; s.checking {
		time.AfterFunc(MaxSleep, s.check)
	}
}
