package health

import (
	"cmp"
	"container/list"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// priority orders the allocations that are due when the budget is short.
type priority int

const (
	priorityNew      priority = iota // withheld for want of a result
	priorityWithheld                 // pending or failing
	priorityRoutine
	priorities
)

// fairTurn gives every fourth request to whatever is most overdue, so that no
// priority starves.
const fairTurn = 4

func (inst *instance) priority() priority {
	switch {
	case inst.withheld() == "":
		return priorityRoutine
	case inst.reason == reasonNew && inst.firstResults == nil:
		return priorityNew
	default:
		return priorityWithheld
	}
}

// schedule is the part of a Poller that decides which request is next.
// A watched allocation is in queues, blocked at its node, or in flight.
type schedule struct {
	queues       queues
	requests     []*request    // in flight, oldest first
	unresponsive list.List     // of *node, in the order in which they are to be probed
	probing      bool          // a request to an unresponsive node is in flight
	latency      time.Duration // moving average of the requests that succeeded
	nextStart    time.Time
	nextProbe    time.Time
	warnedAt     time.Time
}

// node is a Nomad client. Requests to a frozen one hang, so each node gets one
// at a time, and all that are unresponsive get one between them.
type node struct {
	id     string
	allocs map[*allocation]struct{}
	// blocked are allocations whose turn came while the node was busy or unresponsive.
	blocked      queues
	busy         bool
	unresponsive *list.Element // its place in the list of such nodes
	timedOut     bool          // and that was logged
	recoveredAt  time.Time
}

// queue holds allocations in the order in which they are due.
type queue = btree.BTreeG[*allocation]

type queues [priorities]*queue

func newQueues() (all queues) {
	for pri := range all {
		all[pri] = btree.NewBTreeGOptions(func(a, b *allocation) bool {
			return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.key.id, b.key.id), cmp.Compare(a.key.namespace, b.key.namespace)) < 0
		}, btree.Options{NoLocks: true})
	}
	return all
}

// moveTo takes a out of its queue, if any, and puts it into another, if any.
func (a *allocation) moveTo(q *queue) {
	if a.queue != nil {
		a.queue.Delete(a)
	}
	a.queue = q
	if q != nil {
		q.Set(a)
	}
}

// place is where an allocation waits.
type place struct {
	queue    *queue // nil if it does not
	priority priority
	due      time.Time
}

// expedite makes sure that a is polled as soon as the given priority allows.
func (p *Poller) expedite(a *allocation, pri priority, now time.Time) {
	if a.inFlight {
		return // reschedule will see what the poll has missed
	}
	due := now
	if a.queue != nil {
		pri = min(pri, a.priority)
		if a.due.Before(now) {
			due = a.due
		}
	}
	p.enqueue(a, pri, due)
}

func (p *Poller) enqueue(a *allocation, pri priority, due time.Time) {
	p.unschedule(a)
	a.priority, a.due = pri, due
	a.moveTo(p.queues[pri])
}

func (p *Poller) unschedule(a *allocation) {
	if a.queue != nil {
		a.moveTo(nil)
		p.unblock(a.node) // others may have been waiting for a's poll to end
	}
}

// unblock returns the first blocked allocation of each priority to the queues.
// The end of its poll brings back the next.
func (p *Poller) unblock(n *node) {
	if n.busy || n.unresponsive != nil {
		return
	}
	for pri := range n.blocked {
		if a, ok := n.blocked[pri].Min(); ok {
			a.moveTo(p.queues[pri])
		}
	}
}

// nextDue returns the allocation whose turn it is, and leaves it in its queue.
// If none is due, it returns when one will be: the zero time for never.
func (p *Poller) nextDue(now time.Time) (next *allocation, at time.Time) {
	fair := p.stats.Polls%fairTurn == fairTurn-1
	for pri := range p.queues {
		a := p.firstUnblocked(p.queues[pri], now)
		switch {
		case a == nil:
		case a.due.After(now):
			at = registry.Earlier(at, a.due)
		case next == nil || fair && a.due.Before(next.due):
			next = a
		}
	}
	return next, at
}

// firstUnblocked returns the head of q, after moving to their nodes those that are due but blocked.
func (p *Poller) firstUnblocked(q *queue, now time.Time) *allocation {
	for q.Len() > 0 {
		a, _ := q.Min()
		if a.due.After(now) || !a.node.busy && a.node.unresponsive == nil {
			return a
		}
		a.moveTo(a.node.blocked[a.priority])
	}
	return nil
}

// probeTarget returns an allocation with which to probe the first unresponsive node.
func (p *Poller) probeTarget() *allocation {
	for p.unresponsive.Len() > 0 {
		n := p.unresponsive.Front().Value.(*node)
		for a := range n.allocs {
			if a.watched > 0 {
				return a
			}
		}
		p.markResponsive(n)
	}
	return nil
}

func (p *Poller) markUnresponsive(n *node) {
	p.markResponsive(n)
	n.unresponsive = p.unresponsive.PushBack(n)
}

func (p *Poller) markResponsive(n *node) {
	if n.unresponsive != nil {
		p.unresponsive.Remove(n.unresponsive)
		n.unresponsive = nil
	}
}

func (p *Poller) dropIfIdle(n *node) {
	if len(n.allocs) == 0 && !n.busy {
		p.markResponsive(n)
		delete(p.nodes, n.id)
	}
}
