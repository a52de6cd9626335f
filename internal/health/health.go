// Package health decides which registrations to withhold because their Nomad
// checks do not pass.
//
// Check results exist only on the node that runs an allocation and cannot be
// watched, so a poller asks for them, one allocation at a time, within a budget.
// A Monitor polls every node, or with peers only some, and takes the verdicts
// on the rest from their reports.
package health

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// keepInherited is how long verdicts from before a reload wait for Track.
const keepInherited = time.Minute

// CheckReader reads an allocation's results. It must return once ctx ends.
type CheckReader interface {
	Checks(ctx context.Context, namespace, alloc string) ([]registry.Check, error)
}

// Nomad is all that is read from Nomad's servers.
type Nomad interface {
	CheckReader
	ServiceBlocks(ctx context.Context, namespace, alloc string) ([]registry.ServiceBlock, error)
	AllocationEnded(ctx context.Context, namespace, alloc string) (bool, error)
}

// Options configures a Monitor.
type Options struct {
	// Interval is how often an allocation that has checks is polled.
	Interval time.Duration
	// Rate is the most requests to start in a second, to Nomad and to LocalAgent each.
	Rate  int
	Nomad Nomad
	// LocalNode is the node that we run on, if that is known.
	LocalNode string
	// LocalAgent reads the checks on LocalNode, if it is set.
	LocalAgent CheckReader
	// RunCheck, if it is set, runs the checks on LocalNode while Nomad's results are not to be had.
	RunCheck func(context.Context, registry.CheckRequest) (passes bool, err error)
	// Shared is set if there are peers. Only LocalNode is then polled, until Cover says more.
	Shared bool
	// Filtered is set if some registrations may be hidden from Track.
	Filtered bool
	// Changed receives the registrations for which Withheld now says something else, by their ID or their node's.
	// Only Run calls it, with no lock held.
	Changed func(map[registry.Key][]string)
	Memory  *memory.Account
	Log     registry.Logger
}

// Stats is the polling in numbers.
type Stats struct {
	// Allocations counts those that are polled, however rarely, and Unreadable
	// those of them whose last poll failed.
	Allocations, Unreadable int
	// OldestResult is the age of the oldest result, or the longest wait for a
	// first one. Allocations known to have no checks are left out.
	OldestResult    time.Duration
	Polls, Failures uint64
}

// Monitor follows the checks of the registrations given to Track.
// Its methods are safe for concurrent use, and only Run does I/O.
type Monitor struct {
	opts Options
	wake wait.Signal

	mu       sync.Mutex // guards all below, and all that is reached from it
	services map[registry.Key]*service
	nodes    map[string]*node
	// registrations counts those of all services.
	registrations int
	// pollers holds the one for Nomad and then, if there is a LocalAgent, one for
	// that, which servers that hang cannot hold up.
	pollers []*poller
	// inherited holds verdicts from before a reload until Track claims them.
	inherited map[instanceKey]verdict
	// disconnected holds the nodes that Nomad calls so, and since when we know.
	disconnected map[string]time.Time
	exchange
	shortfall

	// What Run has yet to do.
	changed map[registry.Key][]string
	logs    []func()
	timers  *btree.BTreeG[timer]
	// timersSet counts the timers ever set.
	timersSet uint64
}

// New returns a Monitor that knows no registration.
func New(opts Options) *Monitor {
	m := &Monitor{
		opts:     opts,
		wake:     wait.NewSignal(),
		services: map[registry.Key]*service{},
		nodes:    map[string]*node{},
		exchange: exchange{awaited: map[instanceKey]struct{}{}, readers: map[*reportReader]struct{}{}},
		changed:  map[registry.Key][]string{},

		disconnected: map[string]time.Time{},
		shortfall:    shortfall{unpolled: map[string]struct{}{}},
		timers:       newOrderedSet(func(a, b timer) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.number, b.number)) }),
	}
	m.pollers = []*poller{newPoller(m, opts.Nomad)}
	if opts.LocalAgent != nil {
		m.pollers = append(m.pollers, newPoller(m, opts.LocalAgent))
	}
	return m
}

// Inherit takes the verdicts of the Monitor that m replaces, which may still be
// running. Call it before Track.
func (m *Monitor) Inherit(old *Monitor) {
	old.mu.Lock()
	defer old.mu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inherited = map[instanceKey]verdict{}
	for _, p := range old.pollers {
		for _, a := range p.allocs {
			for _, inst := range a.instances {
				if inst.unsettled != nil {
					m.inherited[inst.key()] = *inst.unsettled
				}
			}
		}
	}
	m.after(keepInherited, func() { m.inherited = nil })
	m.inheritReports(old)
}

// Stats returns the current figures.
func (m *Monitor) Stats() (total Stats) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.pollers {
		total.Allocations += p.stats.Allocations
		total.Unreadable += p.stats.Unreadable
		total.Polls += p.stats.Polls
		total.Failures += p.stats.Failures
		total.OldestResult = max(total.OldestResult, p.oldestResult(time.Now()))
	}
	return total
}

// Run polls until ctx ends, and returns when its requests have.
func (m *Monitor) Run(ctx context.Context) {
	var pollers sync.WaitGroup
	defer pollers.Wait()
	for _, p := range m.pollers {
		pollers.Go(func() { p.run(ctx) })
	}
	if m.opts.LocalNode != "" && m.opts.RunCheck != nil {
		pollers.Go(func() { newOwnChecks(m.pollers[len(m.pollers)-1]).run(ctx) })
	}
	for ctx.Err() == nil {
		m.mu.Lock()
		next := m.fireTimers()
		changed, logs := m.changed, m.logs
		m.changed, m.logs = map[registry.Key][]string{}, nil
		m.mu.Unlock()

		if len(changed) > 0 {
			m.opts.Changed(changed)
		}
		for _, write := range logs {
			write()
		}
		m.wake.WaitUntil(ctx, next)
	}
}

func (m *Monitor) markChanged(key registry.Key, id string) {
	m.changed[key] = append(m.changed[key], id)
	m.wake.Send()
}

// logLater keeps a slow log from holding up those who wait for mu.
func (m *Monitor) logLater(logf func(string, ...any), format string, args ...any) {
	m.logs = append(m.logs, func() { logf(format, args...) })
	m.wake.Send()
}
