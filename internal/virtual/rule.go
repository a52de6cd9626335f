package virtual

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// tableName is that of the one nftables table, of the family ip, that is ours.
const tableName = "coredns-nomad"

// anyPort is the port of a route that takes every port of its address.
const anyPort = 0

// rule is all that the kernel holds for one virtual address. The zero value is a
// free address. A rule is never modified.
type rule struct {
	holder registry.Key
	// reservedUntil is set once the address no longer leads to its holder.
	reservedUntil time.Time
	routes        routes
}

func (r rule) free() bool { return r.holder == registry.Key{} }

func (r rule) sameHolder(other rule) bool {
	return r.holder == other.holder && r.reservedUntil.Equal(other.reservedUntil)
}

func (r rule) equal(other rule) bool {
	return r.sameHolder(other) && maps.EqualFunc(r.routes, other.routes, slices.Equal)
}

// rules are some or all of the table, by virtual address.
type rules map[netip.Addr]rule

// routes has the slots of each port of an address. A new connection takes a slot at
// random, so a target has as many as its weight asks for. No port is without a slot.
type routes map[uint16][]target

// target is where a connection is sent.
type target struct {
	endpoint netip.AddrPort
	// local is set if the instance is on this node, and its port mapping is known.
	local localInstance
}

// localInstance is an instance on this node, as it is registered.
type localInstance struct {
	alloc      string
	registered netip.AddrPort
}

// leadsTo reports whether a connection to the port may be sent to the endpoint.
func (r routes) leadsTo(port uint16, endpoint netip.AddrPort) bool {
	slots, tied := r[port]
	if !tied {
		slots = r[anyPort]
	}
	for _, slot := range slots {
		if slot.endpoint == endpoint {
			return true
		}
	}
	return false
}

// dropsAnyOf reports whether a port has lost an endpoint that it had in earlier.
func (r routes) dropsAnyOf(earlier routes) bool {
	for port, slots := range earlier {
		kept := make(map[netip.AddrPort]bool, len(r[port]))
		for _, slot := range r[port] {
			kept[slot.endpoint] = true
		}
		for _, slot := range slots {
			if !kept[slot.endpoint] {
				return true
			}
		}
	}
	return false
}

// kernel is the node's packet filter. Only forgetFlows may run beside another method.
type kernel interface {
	// lock fails if another Router, in any process, has the table. close releases it.
	lock() error
	// read returns the rules that an earlier process left since the node started, if any.
	read() (rules, error)
	// replace makes all the whole of the table, in one transaction.
	replace(all rules) error
	// update changes some addresses in one transaction. It fails unless the table is
	// as it was last written.
	update(before, after rules) error
	// intact reports whether the table is still as it was last written.
	intact() bool
	// forgetFlows deletes the tracked flows to the range that stale picks.
	forgetFlows(untranslatedToo bool, stale func(flow) bool) error
	close()
}
