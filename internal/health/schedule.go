package health

import (
	"cmp"
	"container/list"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// priority orders the allocations that are due when the budget is short.
type priority uint8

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
	switch v := inst.verdict(); {
	case v.reason == "" || v.reason == reasonEnded:
		return priorityRoutine
	case v.reason == reasonNew && v.firstResults == nil:
		return priorityNew
	default:
		return priorityWithheld
	}
}

// schedule is the part of a poller that decides which request is next.
// A watched allocation is in queues, blocked, or in flight.
type schedule struct {
	queues [priorities]*queue
	// blocked holds, node by node, those whose turn came while it was busy or unresponsive.
	blocked      *queue
	lookups      []*allocation // that wait for their lookup, oldest first
	requests     []*request    // in flight, oldest first
	unresponsive list.List     // of *polledNode, in the order in which they are to be probed
	latency      time.Duration // moving average of the polls that succeeded
	nextStart    time.Time
	nextProbe    time.Time
	warnedAt     time.Time
}

type queue = btree.BTreeG[*allocation]

func newSchedule() (s schedule) {
	byDue := func(a, b *allocation) int {
		if order := a.due.Compare(b.due); order != 0 {
			return order
		}
		return cmp.Compare(a.id, b.id)
	}
	for pri := range s.queues {
		s.queues[pri] = newOrderedSet(byDue)
	}
	s.blocked = newOrderedSet(func(a, b *allocation) int {
		return cmp.Or(cmp.Compare(a.node.id, b.node.id), cmp.Compare(a.priority, b.priority), byDue(a, b))
	})
	return s
}

// polledNode is a Nomad client. Requests to a frozen one hang, so each node gets
// one at a time, and all that are unresponsive get one between them.
type polledNode struct {
	id           string
	allocs       map[*allocation]struct{}
	busy         bool
	unresponsive *list.Element // its place in the list of such nodes
	timedOut     bool          // and that was logged
	recoveredAt  time.Time
	reach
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

// expedite makes sure that a is polled as soon as the given priority allows.
func (p *poller) expedite(a *allocation, pri priority, now time.Time) {
	if a.inFlight {
		return // reschedule will see what the poll has missed
	}
	due := now
	if a.queue != nil {
		pri = min(pri, a.priority)
		due = registry.Earlier(now, a.due)
	}
	p.enqueue(a, pri, due)
	p.wake.Send()
}

func (p *poller) enqueue(a *allocation, pri priority, due time.Time) {
	p.unschedule(a)
	a.priority, a.due = pri, due
	a.moveTo(p.queues[pri])
}

func (p *poller) unschedule(a *allocation) {
	if a.queue != nil {
		a.moveTo(nil)
		p.unblock(a.node) // others may have been waiting for a's poll to end
	}
}

// unblock returns a node's first blocked allocation of each priority to the queues.
// The end of its poll brings back the next.
func (p *poller) unblock(n *polledNode) {
	if n.busy || n.unresponsive != nil || p.blocked.Len() == 0 {
		return
	}
	for pri := range priorities {
		var first *allocation
		p.blocked.Ascend(&allocation{node: n, priority: pri}, func(a *allocation) bool {
			first = a
			return false
		})
		if first != nil && first.node == n && first.priority == pri {
			first.moveTo(p.queues[pri])
			p.wake.Send()
		}
	}
}

// nextDue returns the allocation whose turn it is, and leaves it in its queue.
// If none is due, it returns when one will be: the zero time for never.
func (p *poller) nextDue(now time.Time) (next *allocation, at time.Time) {
	fair := p.stats.Polls%fairTurn == fairTurn-1
	for _, q := range p.queues {
		a := p.firstUnblocked(q, now)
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

// firstUnblocked returns the head of q, after blocking what is due but cannot be asked.
func (p *poller) firstUnblocked(q *queue, now time.Time) *allocation {
	for q.Len() > 0 {
		a, _ := q.Min()
		if a.due.After(now) || !a.node.busy && a.node.unresponsive == nil {
			return a
		}
		a.moveTo(p.blocked)
	}
	return nil
}

// probeTarget returns an allocation with which to probe the first unresponsive node.
func (p *poller) probeTarget() *allocation {
	for p.unresponsive.Len() > 0 {
		n := p.unresponsive.Front().Value.(*polledNode)
		for a := range n.allocs {
			if a.watched > 0 {
				return a
			}
		}
		p.markResponsive(n)
	}
	return nil
}

func (p *poller) markUnresponsive(n *polledNode) {
	p.markResponsive(n)
	n.unresponsive = p.unresponsive.PushBack(n)
}

func (p *poller) markResponsive(n *polledNode) {
	if n.unresponsive != nil {
		p.unresponsive.Remove(n.unresponsive)
		n.unresponsive = nil
	}
}

func (p *poller) dropIfIdle(n *polledNode) {
	if len(n.allocs) == 0 && !n.busy {
		p.markResponsive(n)
		delete(p.nodes, n.id)
	}
}
