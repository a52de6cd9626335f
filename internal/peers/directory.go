package peers

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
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

// member is one registered peer.
type member struct {
	address, node string
}

// ranking is the registered peers in the order in which they become hubs. It is never modified.
type ranking struct {
	members []member
	ranks   map[string]int
	hosts   map[netip.Addr]bool
}

// newRanking orders the peers by a hash of their node, so that one which is replaced by
// an update keeps its place. A node's second peer comes after every node's first. With a job, no other's count.
func newRanking(registrations []registry.Registration, job string) *ranking {
	type placed struct {
		member
		ordinal int
		hash    uint64
	}
	var all []placed
	onNode, ranks, hosts := map[string]int{}, map[string]int{}, map[netip.Addr]bool{}
	for _, r := range registrations {
		ip, err := netip.ParseAddr(r.Address)
		if err != nil || r.Port < 1 || r.Port > math.MaxUint16 || job != "" && r.Job != job {
			continue
		}
		address := netip.AddrPortFrom(ip.Unmap(), uint16(r.Port)).String()
		_, isRepeated := ranks[address]
		if !isRepeated {
			all = append(all, placed{member{address, r.Node}, onNode[r.Node], hash(r.Node)})
			onNode[r.Node]++
			ranks[address], hosts[ip.Unmap()] = 0, true
		}
	}
	slices.SortFunc(all, func(a, b placed) int {
		return cmp.Or(cmp.Compare(a.ordinal, b.ordinal), cmp.Compare(a.hash, b.hash))
	})
	members := make([]member, len(all))
	for rank, p := range all {
		members[rank], ranks[p.address] = p.member, rank
	}
	return &ranking{members: members, ranks: ranks, hosts: hosts}
}

// hash is part of the protocol: all releases must agree on it.
func hash(text string) uint64 {
	digest := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(digest[:])
}

func (r *ranking) has(address string) bool {
	_, ranked := r.ranks[address]
	return ranked
}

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
	// recorded is their ranking, or nil until it is needed.
	recorded *ranking
	sample   *ranking
	askedAt  time.Time
}

func newDirectory(self string, options Options) *directory {
	return &directory{
		self: self, service: options.Service, job: options.Job, hubs: options.Hubs, choose: options.Choose, log: options.Log,
		wanted: wait.NewSignal(), sampled: wait.NewSignal(), sample: &ranking{},
	}
}

// update takes in the home cluster's record set.
func (d *directory) update(home *replica.Replica) {
	registrations := home.Service(d.service).Registrations
	d.mu.Lock()
	defer d.mu.Unlock()
	if !registrations.Equal(d.registrations) {
		d.recorded = nil
	}
	if d.registrations = registrations; registrations.Len() > 0 && len(d.sample.members) > 0 && isCurrent(home.Status()) {
		d.sample = &ranking{}
	}
}

// rankings returns the list to go by, and then the other.
func (d *directory) rankings() (best, other *ranking) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.recorded == nil {
		d.recorded = newRanking(d.registrations.Slice(), d.job)
	}
	if len(d.recorded.members) == 0 || d.sample.has(d.self) && !d.recorded.has(d.self) {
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
