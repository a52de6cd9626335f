// Package virtual gives each service an IPv4 address of its own, and has the node's
// kernel send any port of that address to an instance.
package virtual

import (
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// Options configures a Router.
type Options struct {
	Range netip.Prefix
	// Node is the ID of this node, and Networks reads its allocations.
	Node     string
	Networks Networks
	Live     *view.Live
	// ObserveWrite receives each transaction that was tried.
	ObserveWrite func(kind WriteKind, took time.Duration, err error)
	Log          registry.Logger
}

// WriteKind says how much of the table a transaction wrote. The values are metric labels.
type WriteKind string

// The kinds of write.
const (
	Difference WriteKind = "difference"
	Whole      WriteKind = "whole"
)

// Router keeps the kernel's rules current, and says which address leads to a service.
type Router struct {
	options Options
	kernel  kernel
	// answers follows the kernel: an address is in it only once its rule is in place.
	answers atomic.Pointer[answers]
	// failure is why the rules do not follow the view, while they do not.
	failure  atomic.Pointer[error]
	mappings atomic.Pointer[mappings]
}

// New checks that this node can have rules, and changes none. The Router answers at
// once from those that an earlier one left, so that a restart goes unnoticed.
func New(options Options) (*Router, error) {
	k, err := openKernel(options.Range)
	if err != nil {
		return nil, err
	}
	if err := checkUnused(options.Range); err != nil {
		return nil, err
	}
	return newRouter(options, k), nil
}

func newRouter(options Options, k kernel) *Router {
	r := &Router{options: options, kernel: k}
	inherited, _ := k.read() // Run reads them again, and reports a failure.
	k.close()
	r.answers.Store(inheritedAnswers(options.Range, inherited))
	return r
}

// checkUnused refuses a range whose rules would cut the node off from a network of its own.
func checkUnused(prefix netip.Prefix) error {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return fmt.Errorf("virtual: listing this node's addresses: %w", err)
	}
	for _, address := range own {
		network, err := netip.ParsePrefix(address.String())
		if err == nil && network.Overlaps(prefix) {
			return fmt.Errorf("virtual: the range %s overlaps this node's network %s: expected a range that nothing else uses", prefix, network)
		}
	}
	return nil
}

// Stats is a Router's state in numbers.
type Stats struct {
	// Services counts the services in each State.
	Services [states]int
	// UnreadAllocations counts those on this node whose port mapping has not been read.
	UnreadAllocations int
	// Failing is set while the rules cannot be written.
	Failing bool
}

// Stats may be called at any time.
func (r *Router) Stats() Stats {
	stats := Stats{Services: r.answers.Load().counts, Failing: r.failure.Load() != nil}
	if m := r.mappings.Load(); m != nil {
		stats.UnreadAllocations = m.countUnread()
	}
	return stats
}
