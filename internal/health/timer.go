package health

import (
	"context"
	"time"

	"github.com/tidwall/btree"
)

// timer is work for Run. Unlike time.AfterFunc, it lets a stopped Monitor be collected.
type timer struct {
	at     time.Time
	number uint64
	fire   func()
}

// after has Run call fire, with mu held, once the wait is over.
func (m *Monitor) after(wait time.Duration, fire func()) {
	m.timersSet++
	m.timers.Set(timer{time.Now().Add(wait), m.timersSet, fire})
	m.wake.send()
}

// fireTimers returns when the next is due: the zero time for never.
func (m *Monitor) fireTimers() time.Time {
	for m.timers.Len() > 0 {
		next, _ := m.timers.Min()
		if time.Now().Before(next.at) {
			return next.at
		}
		m.timers.Delete(next)
		next.fire()
	}
	return time.Time{}
}

// signal wakes one goroutine. Signals that it has not yet seen count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns at a signal, at the end of ctx, or at the deadline unless that is zero.
func (s signal) wait(ctx context.Context, deadline time.Time) {
	var expired <-chan time.Time
	if !deadline.IsZero() {
		expired = time.After(time.Until(deadline))
	}
	select {
	case <-s:
	case <-ctx.Done():
	case <-expired:
	}
}

func newOrderedSet[T any](compare func(a, b T) int) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(func(a, b T) bool { return compare(a, b) < 0 }, btree.Options{NoLocks: true})
}
