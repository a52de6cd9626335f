package health

import (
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
	m.wake.Send()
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

func newOrderedSet[T any](compare func(a, b T) int) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(func(a, b T) bool { return compare(a, b) < 0 }, btree.Options{NoLocks: true})
}
