package catalog

import (
	"cmp"
	"iter"
	"net/netip"
	"strings"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Node is a node that is not down, read for DNS. It is never modified.
type Node struct {
	// ID, Name and Datacenter are in lower case. Name is empty if it forms no DNS name.
	ID, Name, Datacenter string
	// IP is invalid if the node advertises none that means anything on another host.
	IP netip.Addr

	source registry.Node
}

type nodeIndexes struct {
	nodesByID *btree.Map[string, *Node]
	// nodeNames is ordered by the ends of the names, so those below a name are neighbours.
	nodeNames     *btree.BTreeG[nodeName]
	nodeAddresses *btree.BTreeG[*Node]
}

// nodeName is a node's name or ID, in its datacenter or in "" for any.
type nodeName struct {
	datacenter, name string
	node             *Node
}

// firstNode sorts before any other.
var firstNode = &Node{}

func newNodeIndexes() nodeIndexes {
	return nodeIndexes{
		nodesByID: btree.NewMap[string, *Node](degree),
		nodeNames: newTree(func(a, b nodeName) int {
			return cmp.Or(strings.Compare(a.datacenter, b.datacenter), compareEnds(a.name, b.name), strings.Compare(a.node.ID, b.node.ID))
		}),
		nodeAddresses: newTree(func(a, b *Node) int { return cmp.Or(a.IP.Compare(b.IP), strings.Compare(a.ID, b.ID)) }),
	}
}

func compareEnds(a, b string) int {
	for i := 1; i <= min(len(a), len(b)); i++ {
		if order := cmp.Compare(a[len(a)-i], b[len(b)-i]); order != 0 {
			return order
		}
	}
	return cmp.Compare(len(a), len(b))
}

func (x *nodeIndexes) cloneNodes() nodeIndexes {
	return nodeIndexes{x.nodesByID.Copy(), x.nodeNames.Copy(), x.nodeAddresses.Copy()}
}

func readNode(source registry.Node) *Node {
	node := &Node{ID: names.Fold(source.ID), Datacenter: names.Fold(source.Datacenter), source: source}
	if name := strings.TrimSuffix(strings.TrimSpace(source.Name), "."); names.IsTag(name) {
		node.Name = names.Fold(name)
	}
	node.IP, _, _ = readAddress(source.Address)
	return node
}

// replaceNode reports whether that changed anything.
func (x *nodeIndexes) replaceNode(source registry.Node) bool {
	old, known := x.nodesByID.Get(names.Fold(source.ID))
	if known && old.source == source {
		return false
	}
	if known {
		x.nodesByID.Delete(old.ID)
		x.listNode(old, false)
	}
	if !source.Gone {
		node := readNode(source)
		x.nodesByID.Set(node.ID, node)
		x.listNode(node, true)
	}
	return known || !source.Gone
}

func (x *nodeIndexes) sizeOfNode(id string) int {
	if node, known := x.nodesByID.Get(names.Fold(id)); known {
		return node.source.Size()
	}
	return 0
}

func (x *nodeIndexes) listNode(node *Node, listed bool) {
	for _, datacenter := range [...]string{"", node.Datacenter} {
		setOrDelete(x.nodeNames, nodeName{datacenter, cmp.Or(node.Name, node.ID), node}, listed)
	}
	if node.IP.IsValid() {
		setOrDelete(x.nodeAddresses, node, listed)
	}
}

// NodesNamed returns the nodes in a place that have a lower-case name or ID. An ID
// means its own node alone, whatever another calls itself.
func (s *Snapshot) NodesNamed(name string, place Place) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		if node, isID := s.nodesByID.Get(name); isID {
			if place.holdsNode(node) {
				yield(node)
			}
			return
		}
		s.nodeNames.Ascend(nodeName{place.Datacenter, name, firstNode}, func(entry nodeName) bool {
			return entry.datacenter == place.Datacenter && entry.name == name && (!place.holdsNode(entry.node) || yield(entry.node))
		})
	}
}

func (p Place) holdsNode(node *Node) bool {
	return (p.Datacenter == "" || p.Datacenter == node.Datacenter) && (p.Node == "" || p.Node == node.ID)
}

// HasNodeBelow reports whether a node in the place has a longer name that ends in
// these labels. If there are none, any node will do.
func (s *Snapshot) HasNodeBelow(labels string, place Place) (found bool) {
	end := strings.TrimSuffix("."+labels, ".")
	if place.Node != "" {
		node, known := s.nodesByID.Get(place.Node)
		return known && place.holdsNode(node) && strings.HasSuffix(node.Name, end)
	}
	s.nodeNames.Ascend(nodeName{place.Datacenter, end, firstNode}, func(entry nodeName) bool {
		found = entry.datacenter == place.Datacenter && strings.HasSuffix(entry.name, end)
		return false
	})
	return found
}

// NodesIn returns the nodes with an address in the prefix.
func (s *Snapshot) NodesIn(prefix netip.Prefix) iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		s.nodeAddresses.Ascend(&Node{IP: prefix.Addr()}, func(node *Node) bool { return prefix.Contains(node.IP) && yield(node) })
	}
}

// HasNodeAt reports whether some node has the address.
func (s *Snapshot) HasNodeAt(address netip.Addr) bool {
	for range s.NodesIn(netip.PrefixFrom(address, address.BitLen())) {
		return true
	}
	return false
}

// Nodes returns all nodes, in the order of their IDs.
func (s *Snapshot) Nodes(yield func(*Node) bool) {
	s.nodesByID.Scan(func(_ string, node *Node) bool { return yield(node) })
}

// Source returns the node as the source gave it.
func (n *Node) Source() registry.Node { return n.source }
