// Package publish keeps one cluster's addresses in a zone that another server holds,
// and that other clusters write to as well. docs/internals/publishing.md explains how.
package publish

import (
	"cmp"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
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
	// Adopt has the patterns of the names whose existing values may be claimed.
	Adopt   []string
	Exclude []netip.Prefix
	TTL     uint32
	// Expire is at least MinBeatsToExpire times Heartbeat.
	Heartbeat, Expire time.Duration
	DryRun            bool
}

// Options is what a Publisher needs.
type Options struct {
	Settings
	Provider Provider
	Log      registry.Logger
	// Memory is how many bytes it may hold. Zero is no limit.
	Memory int
	// Eligible reports whether this server takes part just now. Nil means always.
	Eligible func() bool
}

// Publisher is one server's part in publishing to one zone.
type Publisher struct {
	Options

	mu      sync.Mutex
	pending pending
	wake    wait.Signal

	status atomic.Pointer[Status]

	limits Limits

	// The rest belongs to Run.
	writerState
	desired    desiredRecords
	stale      string
	incomplete map[string]string
	// full says by namespace why some of its tags are left out, and readAllAt when all were last tried.
	full      map[string]string
	readAllAt time.Time
	// leftOut holds the names of the services that did not fit.
	leftOut nameFilter

	zone     *zone
	whole    wholeReads
	notAlive map[string]ownerState

	entries map[string]*entry
	// dirty holds the names to plan.
	dirty  map[string]struct{}
	queue  queue
	report report
}

// New returns a Publisher that changes no name until it has a ServiceUpdate.
func New(options Options) *Publisher {
	limits := options.Provider.Limits()
	p := &Publisher{
		Options: options, limits: limits, wake: wait.NewSignal(), writerState: newWriterState(),
		desired: newDesiredRecords(options.Zone), stale: "Nomad has not been read yet", full: map[string]string{},
		zone:    newZone(options.Zone, options.filterBytes(), !limits.Transfers),
		leftOut: newNameFilter(options.filterBytes() / 4),
		entries: map[string]*entry{}, dirty: map[string]struct{}{}, report: newReport(),
	}
	p.status.Store(p.makeStatus())
	return p
}

// pace says how hard a server may try.
type pace struct {
	// longestPause ends the doubling of the pause after a failure.
	longestPause time.Duration
	// standbyDelay is about how long after a change a standby looks whether the writer is still there.
	standbyDelay time.Duration
	// retriesPerBeat is how many refused names get another try, the longest refused first.
	retriesPerBeat int
}

func (p *Publisher) pace() pace {
	if p.limits.RequestsPerSecond > 0 {
		return pace{longestPause: 30 * time.Second, standbyDelay: 10 * time.Second, retriesPerBeat: 2}
	}
	return pace{longestPause: 10 * time.Second, standbyDelay: 750 * time.Millisecond, retriesPerBeat: batchSize}
}

// filterBytes at its most takes 2% of the new names in a zone of a million for ones that exist.
func (o *Options) filterBytes() int {
	const most = 1 << 20
	return min(cmp.Or(o.Memory/32, most), most)
}

// openAccounts divides the memory. The zone gets more than twice as much as the tags, so that it has room for all that is admitted.
func (p *Publisher) openAccounts() (closeAll func()) {
	if p.Memory > 0 {
		rest := p.Memory - p.filterBytes() - p.leftOut.size
		p.desired.memory = memory.Open(memory.Publish, rest/16*5, p.Log)
		p.zone.memory = memory.Open(memory.Publish, rest/16*11, p.Log)
	}
	return func() {
		p.desired.memory.Close()
		p.zone.memory.Close()
	}
}
