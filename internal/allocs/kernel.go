package allocs

import "net/netip"

// link joins the node to another network namespace. The kernel does not use an index again.
type link struct {
	index int32
	// netns is the ID of the other namespace, and farIndex the link's index in there.
	netns, farIndex int32
}

// kernel is what a Tracker reads. Only changed may be called beside the others.
type kernel interface {
	// changed reports whether a link or one of the node's addresses has come or gone since
	// forgetChanges. It is true after close.
	changed() bool
	forgetChanges()
	links() ([]link, error)
	ownAddresses() ([]netip.Addr, error)
	// addresses returns those at the far end of a link, or none if that has gone.
	addresses(link) []netip.Addr
	// allocations has an entry for each of these network namespaces in which a process runs.
	allocations(netns map[int32]bool) map[int32][]string
	close()
}
