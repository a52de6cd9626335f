package capture

import (
	"net/netip"
	"time"
)

const tableName = "coredns-nomad-capture"

// rules is all that decides what the kernel does with the queries for a leased resolver.
type rules struct {
	target netip.AddrPort
	route  route
	allow  []netip.Prefix
	// sampled captures only three of the tasks' queries in a minute, to see whether they arrive.
	sampled bool
}

// route says who the target is.
type route uint8

const (
	toServer route = iota
	toPeer
	// toNobody drops the queries, so that clients ask again.
	toNobody
)

// arrivals counts the tasks' captured queries since the rules were written.
type arrivals struct{ beforeFirewall, afterFirewall uint64 }

// kernel is the node's packet filter.
type kernel interface {
	// write takes the lock, which close releases.
	write(rules) error
	// intact reports whether the rules are as they were written.
	intact() bool
	// lease makes the rules apply to these resolvers and no other, for a time.
	lease(resolvers []netip.Addr, duration time.Duration) error
	arrivals() (arrivals, error)
	close()
}
