// Package nft is what any table of ours needs of Linux's packet filter: a connection,
// a lock, the parts of rules, and a way to make the kernel forget flows.
package nft

import "net/netip"

// Flow is an exchange of IPv4 packets that the kernel tracks.
type Flow struct {
	// Protocol is the number in the IP header.
	Protocol uint8
	// Asked is the destination that the Client named, and Reached the one that it got.
	Client, Asked, Reached netip.AddrPort
	// Zone is where the kernel tracks the Client's packets, if that differs from the replies'.
	Zone uint16
	// Answered is set once a packet has come back.
	Answered bool
}
