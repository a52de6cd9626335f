package peers

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/replica"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// sampleSize keeps Nomad's reply to a new peer at about 12 KiB.
	sampleSize = 32
	// minHubs and peersPerHub give the default number of hubs.
	minHubs     = 3
	peersPerHub = 300
)

// directory knows the registered peers: from the record set, and from a sample of
// Nomad's while the record set may be out of date or lacks them.
type directory struct {
	self    string
	service registry.Key
	job     string
	hubs    int
	choose  func(ctx context.Context, key registry.Key, most int) ([]registry.Registration, error)
	log     registry.Logger
	// wanted asks for a sample, and sampled tells that an attempt has ended.
	wanted, sampled wait.Signal

	mu            sync.Mutex
	registrations registry.Registrations
	// recorded is their ranking, unless it is outdated.
	recorded *ranking
	outdated bool
	sample   *ranking
	askedAt  time.Time
}

func newDirectory(self string, options Options) *directory {
	return &directory{
		self: self, service: options.Service, job: options.Job, hubs: options.Hubs, choose: options.Choose, log: options.Log,
		wanted: wait.NewSignal(), sampled: wait.NewSignal(), recorded: newRanking(nil, ""), sample: newRanking(nil, ""),
	}
}

// update takes in the home cluster's record set.
func (d *directory) update(home *replica.Replica) {
	registrations := home.Service(d.service).Registrations
	d.mu.Lock()
	defer d.mu.Unlock()
	d.registrations, d.outdated = registrations, d.outdated || !registrations.Equal(d.registrations)
	if registrations.Len() > 0 && d.sample.size() > 0 && isCurrent(home.Status()) {
		d.sample = newRanking(nil, "")
	}
}

// rankings returns the list to go by, and then the other.
func (d *directory) rankings() (best, other *ranking) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.outdated {
		d.recorded, d.outdated = d.recorded.next(d.registrations, d.job), false
	}
	if d.recorded.size() == 0 || d.sample.has(d.self) && !d.recorded.has(d.self) {
		return d.sample, d.recorded
	}
	return d.recorded, d.sample
}

// isRecorded reports whether the record set has any peer. It has none if namespaces or filter leave them out.
func (d *directory) isRecorded() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.registrations.Len() > 0
}

// wantedHubs returns how many hubs there should be.
func (d *directory) wantedHubs(peers int) int {
	return cmp.Or(d.hubs, max(minHubs, (peers+peersPerHub-1)/peersPerHub))
}

// resample asks for a new sample, unless the last was asked for less than gap ago.
func (d *directory) resample(gap time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.askedAt) >= gap {
		d.askedAt = time.Now()
		d.wanted.Send()
	}
}

func (d *directory) keepSampled(ctx context.Context) {
	failing := false
	for d.wanted.Wait(ctx) {
		registrations, err := d.choose(ctx, d.service, sampleSize)
		switch {
		case err == nil:
			d.mu.Lock()
			d.sample = newRanking(registrations, d.job)
			d.mu.Unlock()
		case !failing && ctx.Err() == nil:
			d.log.Warningf("Cannot read the peers, %q in namespace %q, from Nomad: %v", d.service.Service, d.service.Namespace, err)
		}
		failing = err != nil
		d.sampled.Send()
	}
}
