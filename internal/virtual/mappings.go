package virtual

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

const (
	// An allocation's address reaches the servers a moment after its registration can.
	firstRetry = 100 * time.Millisecond
	lastRetry  = 15 * time.Second
	// concurrentReads bounds what a node that starts asks of the servers.
	concurrentReads = 4
	// confirmations is how often, lastRetry apart, an allocation is read again if it is
	// older than the node's last start. CNI then deals out the addresses anew, and the
	// servers hear of it late.
	confirmations = 4
)

var errNoAddress = errors.New("its node has not reported its address")

// Networks reads the networks of allocations.
type Networks interface {
	Network(ctx context.Context, alloc string) (nomadapi.Network, error)
}

// mappings knows the port mappings of the allocations on this node that have services.
type mappings struct {
	networks Networks
	booted   time.Time
	// changed receives the services of an allocation whose mapping has changed.
	changed func([]registry.Key)
	log     registry.Logger
	turns   chan struct{}
	readers sync.WaitGroup

	// inherited is what the rules of an earlier process say. It serves until an allocation
	// is read, which it cannot be while Nomad's servers are down.
	inherited map[localInstance]netip.AddrPort

	mu       sync.Mutex
	allocs   map[string]*allocation
	allocsOf map[registry.Key][]string
	// unread counts the allocations that have never been read.
	unread int
}

type allocation struct {
	services map[registry.Key]bool
	stop     context.CancelFunc
	read     bool
	ports    map[netip.AddrPort]netip.AddrPort
}

func newMappings(networks Networks, inherited rules, changed func([]registry.Key), log registry.Logger) *mappings {
	m := &mappings{
		networks: networks, booted: bootTime(), changed: changed, log: log,
		turns:     make(chan struct{}, concurrentReads),
		inherited: map[localInstance]netip.AddrPort{},
		allocs:    map[string]*allocation{},
		allocsOf:  map[registry.Key][]string{},
	}
	for _, rule := range inherited {
		for _, slots := range rule.routes {
			for _, slot := range slots {
				m.inherited[slot.local] = slot.endpoint
			}
		}
	}
	return m
}

// mapped returns where an instance really listens, if that is known.
func (m *mappings) mapped(instance localInstance) (netip.AddrPort, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	alloc := m.allocs[instance.alloc]
	if alloc == nil || !alloc.read {
		inside, known := m.inherited[instance]
		return inside, known
	}
	if inside, found := alloc.ports[instance.registered]; found {
		return inside, true
	}
	return instance.registered, true
}

func (m *mappings) countUnread() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unread
}

// track says which allocations on this node a service has now.
func (m *mappings) track(ctx context.Context, key registry.Key, ids []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		if m.allocs[id] == nil {
			m.allocs[id] = m.startReading(ctx, id)
		}
		m.allocs[id].services[key] = true
	}
	for _, id := range m.allocsOf[key] {
		if !slices.Contains(ids, id) {
			m.release(id, key)
		}
	}
	m.allocsOf[key] = ids
	if len(ids) == 0 {
		delete(m.allocsOf, key)
	}
}

func (m *mappings) release(id string, key registry.Key) {
	alloc := m.allocs[id]
	delete(alloc.services, key)
	if len(alloc.services) > 0 {
		return
	}
	alloc.stop()
	delete(m.allocs, id)
	if !alloc.read {
		m.unread--
	}
}

func (m *mappings) startReading(ctx context.Context, id string) *allocation {
	ctx, stop := context.WithCancel(ctx)
	alloc := &allocation{services: map[registry.Key]bool{}, stop: stop}
	m.unread++
	m.readers.Go(func() {
		for range 1 + confirmations {
			network, ok := m.readUntilKnown(ctx, id)
			if !ok {
				return
			}
			m.store(id, alloc, network)
			if len(network.Ports) == 0 || network.Created.After(m.booted) || !wait.Sleep(ctx, lastRetry) {
				return
			}
		}
	})
	return alloc
}

// readUntilKnown returns false if ctx ends first.
func (m *mappings) readUntilKnown(ctx context.Context, id string) (nomadapi.Network, bool) {
	warned := false
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		network, err := m.read(ctx, id)
		if err == nil {
			return network, true
		}
		if pause == lastRetry && !warned {
			m.log.Warningf("Cannot read the port mapping of the allocation %.36q, so its virtual address may not reach it from this node: %v", id, err)
			warned = true
		}
		if !wait.Sleep(ctx, wait.Jitter(pause/2, pause)) {
			return network, false
		}
	}
}

func (m *mappings) read(ctx context.Context, id string) (nomadapi.Network, error) {
	m.turns <- struct{}{}
	defer func() { <-m.turns }()
	network, err := m.networks.Network(ctx, id)
	// An address from before the node's last start may be another allocation's by now.
	outdated := len(network.Ports) > 0 && network.Modified.Before(m.booted)
	if network.Pending || outdated {
		return network, errNoAddress
	}
	return network, err
}

func (m *mappings) store(id string, alloc *allocation, network nomadapi.Network) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.allocs[id] != alloc || alloc.read && maps.Equal(alloc.ports, network.Ports) {
		return
	}
	if !alloc.read {
		m.unread--
	}
	alloc.read, alloc.ports = true, network.Ports
	m.changed(slices.Collect(maps.Keys(alloc.services)))
}
