// Package capture takes over what a node and its tasks send to port 53 of their resolvers,
// for as long as this server answers. docs/internals/capture.md explains how.
package capture

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const dnsPort = 53

// MaxResolvers is far more than resolv.conf takes, and fits the smallest DNS message.
const MaxResolvers = 8

// Options configures a Capturer.
type Options struct {
	// Resolvers have passed CheckResolver, and are in the order in which clients try them.
	Resolvers []netip.Addr
	// Listeners are where this server gets the names of the root zone.
	Listeners []netip.AddrPort
	// Allow are the clients that the server answers, or empty for all. The rest are not captured.
	Allow []netip.Prefix
	// Peers returns a few other nodes that run this server, the nearest first.
	Peers func() []netip.Addr
	// EndsForGood reports, as the process ends, whether no server will follow it. In doubt, one will.
	EndsForGood func(context.Context) bool
	Log         registry.Logger
}

// State says whether queries are captured. The values are metric labels.
type State string

// The states.
const (
	Active State = "active"
	// Blocked is when some tasks' are not, because the node's firewall drops them.
	Blocked State = "blocked"
	Off     State = "off"
)

// Capturer keeps the kernel's rules, and the lease without which they do nothing.
type Capturer struct {
	options Options
	kernel  kernel
	probe   func(ctx context.Context, server netip.AddrPort, timeout time.Duration) ([]netip.Addr, error)
	// server is where captured queries go.
	server netip.AddrPort
	// captured are the Resolvers that can be without a loop.
	captured []netip.Addr
	state    atomic.Value

	// The rest belongs to Run.
	written bool
	// blocked has when a query was last lost.
	blocked map[ingress]time.Time
}

// CheckResolver says why an address cannot be captured, if it cannot.
func CheckResolver(resolver netip.AddrPort) error {
	switch ip := resolver.Addr(); {
	case resolver.Port() != dnsPort:
		return fmt.Errorf("cannot capture %s: expected port 53, the only one that resolv.conf can name", resolver)
	case !ip.Is4():
		return fmt.Errorf("cannot capture %s: expected an IPv4 address", ip)
	case !ip.IsGlobalUnicast() && !ip.IsLoopback() && !ip.IsLinkLocalUnicast():
		return fmt.Errorf("cannot capture %s: expected the address of one machine", ip)
	}
	return nil
}

// New checks that the process may capture, and changes no rule.
func New(options Options) (*Capturer, error) {
	if i := slices.IndexFunc(options.Listeners, func(own netip.AddrPort) bool {
		return own.Port() == dnsPort && slices.Contains(options.Resolvers, own.Addr())
	}); i >= 0 {
		return nil, fmt.Errorf("cannot capture %s, which is this server: expected the resolvers that it forwards to", options.Listeners[i].Addr())
	}
	server := slices.IndexFunc(options.Listeners, func(own netip.AddrPort) bool { return own.Addr().Is4() && !own.Addr().IsLoopback() })
	if server < 0 {
		return nil, errors.New("capture needs the server to listen on an IPv4 address that tasks can reach, and not on loopback alone")
	}
	k, err := openKernel()
	if err != nil {
		return nil, err
	}
	return newCapturer(options, options.Listeners[server], k), nil
}

func newCapturer(options Options, server netip.AddrPort, k kernel) *Capturer {
	c := &Capturer{options: options, kernel: k, probe: probe, server: server, captured: options.Resolvers, blocked: map[ingress]time.Time{}}
	// A resolver on this node may itself forward to the later ones, which would lead back to it.
	if local := slices.IndexFunc(c.captured, IsLocal); local >= 0 {
		c.captured = c.captured[:local+1]
	}
	c.state.Store(Off)
	return c
}

// Check is New for a caller that can do without capture. It also tries whether the kernel takes the rules.
func Check(options Options) error {
	c, err := New(options)
	if err != nil {
		return err
	}
	return tryRules(c.ownRules())
}

// IsLocal reports whether an address is one of this node's.
func IsLocal(ip netip.Addr) bool { return ip.IsLoopback() || slices.Contains(OwnAddresses(), ip) }

// OwnAddresses returns those of this node's interfaces.
func OwnAddresses() []netip.Addr {
	networks, _ := net.InterfaceAddrs()
	return AddressesIn(networks)
}

// AddressesIn takes what package net gives for an interface.
func AddressesIn(networks []net.Addr) (own []netip.Addr) {
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
}

// Inherit follows the predecessor's Run, whose lease still holds.
func (c *Capturer) Inherit(predecessor *Capturer) {
	c.blocked = predecessor.blocked
	c.state.Store(predecessor.Status().State)
}

// Status says whose queries are captured, and whether.
type Status struct {
	State     State
	Resolvers []netip.Addr
}

// Status may be called at any time.
func (c *Capturer) Status() Status { return Status{c.state.Load().(State), c.captured} }
