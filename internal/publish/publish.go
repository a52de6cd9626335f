// Package publish keeps one cluster's addresses in a zone that another server holds,
// and that other clusters write to as well. docs/internals/publishing.md explains how.
package publish

import (
	"maps"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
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
	Seat     *Seat
	Log      registry.Logger
	// Eligible reports whether this copy takes part just now. Nil means always.
	Eligible func() bool
}

// Publisher is one copy's part in publishing to one zone.
type Publisher struct {
	Options

	mu sync.Mutex
	// news is what Run has not taken yet, or nil.
	news *Listing
	wake chan struct{}

	// The rest belongs to Run.
	seatState
	zone       *zone
	wishes     wishes
	stale      string
	incomplete map[string]string
	notAlive   map[string]ownerState
	delaying   bool
	entries    map[string]*entry
	// dirty holds the names to plan.
	dirty map[string]struct{}
	// rereadWhole is set if our copy of the zone is suspect, and wholeAt is when it was last replaced.
	rereadWhole bool
	wholeAt     time.Time
	report      report
}

// New returns a Publisher that changes no name until it has a Listing.
func New(options Options) *Publisher {
	p := &Publisher{
		Options: options, wake: make(chan struct{}, 1),
		zone: newZone(options.Zone), wishes: newWishes(), stale: "Nomad has not been read yet",
		entries: map[string]*entry{}, dirty: map[string]struct{}{}, rereadWhole: true, report: newReport(),
	}
	p.Seat.status.CompareAndSwap(nil, p.makeStatus())
	return p
}

// Update hands over news. It never waits for the provider.
func (p *Publisher) Update(listing Listing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.news == nil {
		p.news = &Listing{Services: map[registry.Key][]Instance{}}
	}
	maps.Copy(p.news.Services, listing.Services)
	p.news.Stale, p.news.Incomplete = listing.Stale, listing.Incomplete
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// takeNews reports whether there is anything new to do.
func (p *Publisher) takeNews() bool {
	p.mu.Lock()
	news := p.news
	p.news = nil
	p.mu.Unlock()
	if news == nil {
		return false
	}

	changed := false
	for key, instances := range news.Services {
		list, rejections := p.readService(key.Namespace, instances)
		p.noteRejections(key, rejections)
		for _, name := range p.wishes.set(key, list) {
			p.retry(name)
			changed = true
		}
	}
	if (news.Stale == "") != (p.stale == "") {
		p.markAll()
		changed = true
	}
	if !maps.Equal(news.Incomplete, p.incomplete) {
		p.markUnsettled()
		if len(p.notAlive) > 0 {
			p.markAll() // An eviction may have been waiting.
		}
		changed = changed || len(p.dirty) > 0
	}
	p.stale, p.incomplete = news.Stale, news.Incomplete
	return changed
}
