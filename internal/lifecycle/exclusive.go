package lifecycle

import (
	"context"
	"slices"
	"sync/atomic"
)

// writer changes something outside the process, so that two at once would undo each other.
type writer interface {
	comparable
	Run(context.Context)
}

// exclusive runs the writers of each key one at a time. Each starts when its predecessor has returned.
type exclusive[K comparable, W writer] struct {
	// inherit, if any, gives a writer the state of its predecessor.
	inherit func(successor, predecessor W)
	// release, if any, follows a writer that has no successor.
	release func(last W)
	queues  map[K]*queue[W]
}

// queue is the writers of one key. The first is the one that runs.
type queue[W writer] struct {
	writers []W
	loops   *loops
	first   atomic.Pointer[W]
}

// add gives a writer its turn. It returns a function that tells, without a lock, whose turn it is.
func (e *exclusive[K, W]) add(g *Generation, key K, w W) (current func() W) {
	q := e.queues[key]
	if q == nil {
		q = &queue[W]{}
		q.promote(w)
		if e.queues == nil {
			e.queues = map[K]*queue[W]{}
		}
		e.queues[key] = q
	}
	q.writers = append(q.writers, w)
	g.parts = append(g.parts, part{func() { q.loops.start() }, func() { e.remove(key, w) }})
	return func() W { return *q.first.Load() }
}

func (e *exclusive[K, W]) remove(key K, w W) {
	q := e.queues[key]
	ran := q.writers[0] == w && q.loops.stop()
	q.writers = slices.DeleteFunc(q.writers, func(other W) bool { return other == w })
	switch {
	case len(q.writers) == 0:
		delete(e.queues, key)
		if ran && e.release != nil {
			e.release(w)
		}
	case ran:
		if e.inherit != nil {
			e.inherit(q.writers[0], w)
		}
		q.promote(q.writers[0])
		q.loops.start()
	}
}

func (q *queue[W]) promote(w W) {
	q.first.Store(&w)
	q.loops = &loops{list: []Loop{w.Run}}
}
