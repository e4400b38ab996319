package loop

import (
	"context"
	"sync"
	"time"
)

// keepWorkerFor is how long a worker with nothing to do stays.
const keepWorkerFor = time.Second

// workers run the reads and writes. A new goroutine for each would spend a twentieth of the sidecar's time
// growing its stack. The scheduler bounds how many are at work.
type workers struct {
	life    context.Context
	running *sync.WaitGroup
	jobs    chan func() // has no buffer, so a job goes only to a worker that is waiting
}

func (w *workers) start(job func()) {
	select {
	case w.jobs <- job:
	default:
		w.running.Go(func() { w.work(job) })
	}
}

func (w *workers) work(job func()) {
	check := time.NewTicker(keepWorkerFor)
	defer check.Stop()
	job()
	for worked := true; ; {
		select {
		case job = <-w.jobs:
			job()
			worked = true
		case <-check.C:
			if !worked {
				return
			}
			worked = false
		case <-w.life.Done():
			return
		}
	}
}
