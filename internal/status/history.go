package status

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Event is a kind of Change.
type Event string

// The first four are about an instance, and the rest about its service.
const (
	Registered      Event = "registered"
	Deregistered    Event = "deregistered"
	BecameHealthy   Event = "healthy"
	BecameUnhealthy Event = "unhealthy"
	WentDown        Event = "down"
	CameBack        Event = "up"
	WentAway        Event = "gone"
)

// Change is something that this server has seen happen.
type Change struct {
	Time      time.Time `json:"time"`
	Namespace string    `json:"namespace"`
	Service   string    `json:"service"`
	Event     Event     `json:"event"`
	// The rest is empty for a change of the whole service.
	Address string `json:"address,omitempty"`
	Node    string `json:"node,omitempty"`
	Reason  string `json:"reason,omitempty"`

	registration string
}

const (
	// maxChanges is for one service, so that one which flaps does not push out the others.
	maxChanges = 20
	// maxHistory bounds the bytes also where memory has no limit.
	maxHistory = 16 << 20
	// recordSize and changeSize leave out the texts.
	recordSize, changeSize = 300, 160
)

// record is what is remembered of one service. Its changes are never modified.
type record struct {
	key     registry.Key
	changes []Change
	// since is when it entered its present State.
	since time.Time
	// reported is set from the log line about its last healthy instance until the one about its next.
	reported bool
}

func (r *record) size() int {
	size := recordSize + len(r.key.Namespace) + len(r.key.Service)
	for _, c := range r.changes {
		size += changeSize + len(c.Address) + len(c.Node) + len(c.Reason) + len(c.registration)
	}
	return size
}

// sinceOf returns when an instance last changed, or zero.
func (r *record) sinceOf(registration string) time.Time {
	for _, c := range slices.Backward(r.changes) {
		if c.registration == registration {
			return c.Time
		}
	}
	return time.Time{}
}

// History remembers the services of one cluster that changed last, as many as fit.
// A nil History remembers none.
type History struct {
	memory *memory.Account

	mu      sync.Mutex
	records map[registry.Key]*list.Element
	// order has the latest first.
	order list.List
	used  int
}

// NewHistory keeps to three sixteenths of the account, which it shares with the missing services, replies and series.
func NewHistory(account *memory.Account) *History {
	return &History{memory: account, records: map[registry.Key]*list.Element{}}
}

// Inherit copies what a predecessor remembers.
func (h *History) Inherit(old *History) {
	old.mu.Lock()
	defer old.mu.Unlock()
	for e := old.order.Back(); e != nil; e = e.Prev() {
		h.put(e.Value.(record))
	}
}

func (h *History) get(key registry.Key) record {
	if h != nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		if e := h.records[key]; e != nil {
			return e.Value.(record)
		}
	}
	return record{key: key}
}

func (h *History) put(r record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.used
	if e := h.records[r.key]; e != nil {
		h.forget(e)
	}
	h.records[r.key] = h.order.PushFront(r)
	h.used += r.size()
	for limit := min(h.memory.Limit()/16*3, maxHistory); h.used > limit; {
		h.forget(h.order.Back())
	}
	h.memory.Charge("", h.used-before)
}

func (h *History) forget(e *list.Element) {
	r := h.order.Remove(e).(record)
	delete(h.records, r.key)
	h.used -= r.size()
}

// latest returns the last change of each of the services that changed last.
func (h *History) latest(most int) (changes []Change) {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for e := h.order.Front(); e != nil && len(changes) < most; e = e.Next() {
		if r := e.Value.(record); len(r.changes) > 0 {
			changes = append(changes, r.changes[len(r.changes)-1])
		}
	}
	slices.SortStableFunc(changes, func(a, b Change) int { return b.Time.Compare(a.Time) })
	return changes
}
