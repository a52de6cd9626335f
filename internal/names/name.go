package names

import "net/netip"

// Kind is what sort of thing a name stands for.
type Kind uint8

// The kinds of name.
const (
	// Nothing is a name that no rule reads. It may still be an ancestor of one.
	Nothing Kind = iota
	Apex
	NameServer
	// Instances is a set of instances, given by a Selector.
	Instances
	// Endpoint is one address and port.
	Endpoint
	// HexAddress is the address of an Endpoint, whatever its port.
	HexAddress
	// Node is a node's address, given by a Selector of the group ByNode.
	Node
	// Virtual is the virtual address of the Selector's service, or of one of its tags.
	Virtual
	// Pointer is an address, or a prefix of addresses, in a reverse zone.
	Pointer
	Status
	Why
)

// Group is what the instances of a name have in common.
type Group uint8

// The ways to group instances.
const (
	ByService Group = iota
	ByJob
	ByAlloc
	// ByNode picks nodes, and no instances.
	ByNode
)

// Selector picks instances. An empty field picks any, but for Where, whose default
// the Corefile gives.
type Selector struct {
	// Namespace is of the type Namespaces if Merged is set.
	Namespace string
	Where     string
	// ID is the job, the allocation or the node, as Group says.
	ID      string
	Service string
	Tag     string
	// Prefix is a client's _<x>._<proto>. It picks the instances tagged with it, or with <x>.
	Prefix string
	// TagEnds makes Tag, or a node's ID, stand for the longer ones that end in its labels.
	TagEnds bool
	Merged  bool
	// VirtualNames is set for the virtual names below an ancestor, which outlive their instances.
	VirtualNames bool
	Group        Group
}

// Name is a name as the grammar reads it.
type Name struct {
	Selector
	Kind Kind
	// SRVOnly is set for the forms with underscores, which have no addresses.
	SRVOnly bool
	// Bits is how much of the Endpoint's address a Pointer gives.
	Bits     uint8
	Endpoint netip.AddrPort
}

// Network returns the addresses that a Pointer stands for.
func (n *Name) Network() netip.Prefix { return netip.PrefixFrom(n.Endpoint.Addr(), int(n.Bits)) }

// IsExplanation reports whether the name exists only with the option explain.
func (n *Name) IsExplanation() bool { return n.Kind == Status || n.Kind == Why }

// Subject returns the name that a name of the kind Why asks about.
func Subject(why string) string { return why[len(whyLabel)+1:] }
