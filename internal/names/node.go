package names

import "strings"

// readNode reads <node>.node[.<where>].
func (n *Name) readNode(z *Zone, labels string) bool {
	selector, ok := z.node(labels)
	if ok {
		n.Kind, n.Selector = Node, selector
	}
	return ok
}

func (z *Zone) node(labels string) (Selector, bool) {
	if !z.Nodes {
		return Selector{}, false
	}
	left, right, found := cutKeyword(labels, nodeLabel, 2)
	if !found {
		left, right, found = cutKeyword(labels, nodeLabel, 3)
	}
	selector, ok := z.nodeScope(right)
	selector.ID = left
	return selector, found && ok && IsTag(left)
}

// nodeScope reads what follows the keyword node.
func (z *Zone) nodeScope(labels string) (Selector, bool) {
	if isWhere(labels) || z.Style != Consul {
		return Selector{Group: ByNode, Where: labels}, isWhere(labels)
	}
	namespace, where, ok := z.labelledScope(labels)
	return Selector{Group: ByNode, Where: where}, ok && namespace == ""
}

// addNodes reads the labels as the end of a node's name.
func (s *selectors) addNodes(z *Zone, labels string) {
	selector, ok := z.node(labels)
	selector.TagEnds = true
	s.add(selector, ok)
	if first, rest := cutFirst(labels); first == nodeLabel {
		s.add(z.nodeScope(rest))
	}
	s.add(z.nodeScope(labels))
}

// NodeName returns the name in the zone for a node's lower-case name or ID, or "" if it has none.
func (z *Zone) NodeName(node, where string) string {
	name := strings.TrimSuffix(node+"."+nodeLabel+"."+where, ".") + z.suffix
	if !Fits(name) || !z.Contains(name) {
		return ""
	}
	if read := z.Parse(name); read.Kind != Node || read.ID != node {
		return ""
	}
	return name
}
