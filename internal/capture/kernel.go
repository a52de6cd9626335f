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
	// Of these, only three queries a minute are captured, to see whether they arrive.
	blocked []ingress
}

// route says who the target is.
type route uint8

const (
	toServer route = iota
	toPeer
	// toNobody drops the queries, so that clients ask again.
	toNobody
)

// kernel is the node's packet filter.
type kernel interface {
	// write takes the lock, which close releases.
	write(rules) error
	// intact reports whether the rules are as they were written.
	intact() bool
	// lease makes the rules apply to these resolvers and no other, for a time.
	lease(resolvers []netip.Addr, duration time.Duration) error
	// arrivals says by which ways captured queries have lately come to the firewall, and got past it.
	arrivals() (sent, arrived map[ingress]bool, err error)
	// remove ends the rules and the lease.
	remove() error
	flushCaches()
	close()
}
