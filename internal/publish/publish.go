// Package publish keeps one cluster's addresses in a zone that another server holds,
// and that other clusters write to as well. docs/internals/publishing.md explains how.
package publish

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// Settings is a publish block of the Corefile, but for the provider.
type Settings struct {
	// Zone and OtherZones, which are those of the stanza's other blocks, are in lower case with the final dot.
	Zone       string
	OtherZones []string
	Owner      string
	Allow      []Rule
	TTL        uint32
	// Expire is at least MinBeatsToExpire times Heartbeat.
	Heartbeat, Expire time.Duration
	DryRun            bool
}

// Options is what a Publisher needs.
type Options struct {
	Settings
	Provider Provider
	Log      registry.Logger
	// Eligible reports whether this server takes part just now. Nil means always.
	Eligible func() bool
}

// Publisher is one server's part in publishing to one zone.
type Publisher struct {
	Options

	mu sync.Mutex
	// pending is what Run has not taken yet, or nil.
	pending *ServiceUpdate
	wake    wait.Signal

	status atomic.Pointer[Status]

	// The rest belongs to Run.
	writerState
	zone       *zone
	desired    desiredRecords
	stale      string
	incomplete map[string]string
	notAlive   map[string]ownerState
	delaying   bool
	entries    map[string]*entry
	// dirty holds the names to plan.
	dirty map[string]struct{}
	// rereadWhole is set if what we know of the zone is suspect, and wholeAt is when it was last replaced.
	rereadWhole bool
	wholeAt     time.Time
	report      report
}

// New returns a Publisher that changes no name until it has a ServiceUpdate.
func New(options Options) *Publisher {
	p := &Publisher{
		Options: options, wake: wait.NewSignal(), writerState: newWriterState(),
		zone: newZone(options.Zone), desired: newDesiredRecords(), stale: "Nomad has not been read yet",
		entries: map[string]*entry{}, dirty: map[string]struct{}{}, rereadWhole: true, report: newReport(),
	}
	p.status.Store(p.makeStatus())
	return p
}

// Update hands over a change. It never waits for the provider.
func (p *Publisher) Update(update ServiceUpdate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending == nil {
		p.pending = &ServiceUpdate{Services: map[registry.Key][]Instance{}}
	}
	maps.Copy(p.pending.Services, update.Services)
	p.pending.Stale, p.pending.Incomplete = update.Stale, update.Incomplete
	p.wake.Send()
}

// takePending reports whether there is anything new to do.
func (p *Publisher) takePending() bool {
	p.mu.Lock()
	pending := p.pending
	p.pending = nil
	p.mu.Unlock()
	if pending == nil {
		return false
	}

	changed := false
	for key, instances := range pending.Services {
		list, rejections := p.readService(key.Namespace, instances)
		p.noteRejections(key, rejections)
		for _, name := range p.desired.set(key, list) {
			p.retry(name)
			changed = true
		}
	}
	if (pending.Stale == "") != (p.stale == "") {
		p.markAll()
		changed = true
	}
	if !maps.Equal(pending.Incomplete, p.incomplete) {
		p.markUnsettled()
		if len(p.notAlive) > 0 {
			p.markAll() // An eviction may have been waiting.
		}
		changed = changed || len(p.dirty) > 0
	}
	p.stale, p.incomplete = pending.Stale, pending.Incomplete
	return changed
}
