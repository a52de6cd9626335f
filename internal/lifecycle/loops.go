package lifecycle

import (
	"context"
	"sync"
)

// Loop runs until its context ends.
type Loop = func(context.Context)

// loops start and stop together.
type loops struct {
	list []Loop
	// cancel is nil until the start.
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (l *loops) add(more ...Loop) { l.list = append(l.list, more...) }

// start is safe to repeat.
func (l *loops) start() {
	if l.cancel != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	l.cancel = cancel
	for _, loop := range l.list {
		l.running.Go(func() { loop(ctx) })
	}
	l.list = nil // A loop may hold the data that it started from.
}

// stop waits for the loops to return, and reports whether they had started.
func (l *loops) stop() (started bool) {
	if l.cancel == nil {
		return false
	}
	l.cancel()
	l.running.Wait()
	return true
}
