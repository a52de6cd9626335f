package names

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
)

const (
	queryLabel      = "query"
	namespaceLabel  = "ns"
	datacenterLabel = "dc"
	peerLabel       = "peer"
	// longestScope is the number of labels in <namespace>.ns.<datacenter>.dc.
	longestScope = 4
)

// readConsul reads the names of a Consul zone. The first rule that fits decides:
//
//	_<service>._<tag>[.service][.<scope>]
//	_<service>._<proto>.query[.<where>]
//	_status, _why.<name>
//	[<tag>.]<service>.service[.<scope>]
//	<service>.query[.<where>]
//	<hex>.addr[.<where>]
//	<service>.virtual[.<namespace>.ns]
//	<node>.node[.<scope>]                   without a namespace
//
// A <scope> is a <where>, or <namespace>.ns, or one of <where>.dc and <cluster>.peer,
// or a namespace and one of those in either order.
func (n *Name) readConsul(z *Zone, name, labels string) {
	if labels[0] == '_' && (n.readConsulRFC2782(z, labels) || n.readExplanation(z, name, labels)) {
		return
	}
	if selector, ok := z.consulService(labels); ok {
		n.Kind, n.Selector = Instances, selector
		return
	}
	first, rest := cutFirst(labels)
	keyword, end := cutFirst(rest)
	selector, ok := z.consulScopeAfter(keyword, end)
	switch {
	case !ok || !IsLabel(first):
	case keyword == queryLabel:
		n.Kind, n.Selector, n.Service = Instances, selector, first
		return
	case keyword == virtualLabel:
		n.Kind, n.Selector, n.Service = Virtual, selector, first
		return
	case keyword == addrLabel && n.readHex(first):
		n.Selector = selector
		return
	}
	n.readNode(z, labels)
}

func (n *Name) readConsulRFC2782(z *Zone, labels string) bool {
	first, rest := cutFirst(labels)
	proto, below := cutFirst(rest)
	selector, ok := z.consulBelowProto(proto, below)
	if !ok || !IsLabel(first[1:]) {
		return false
	}
	n.Kind, n.Selector, n.Service, n.SRVOnly = Instances, selector, first[1:], true
	return true
}

// consulBelowProto reads an RFC 2782 name from its second label on. To Consul, _udp is a tag like any other.
func (z *Zone) consulBelowProto(proto, below string) (selector Selector, ok bool) {
	if len(proto) < 2 || proto[0] != '_' {
		return Selector{}, false
	}
	switch keyword, end := cutFirst(below); {
	case keyword == queryLabel && z.Queries:
		selector, ok = z.consulScopeAfter(keyword, end)
		return selector, ok && isTransport(proto)
	case keyword == serviceLabel:
		selector, ok = z.consulScope(end)
	default:
		selector, ok = z.consulScope(below)
	}
	if proto != "_tcp" && proto[1:] != anyTag {
		selector.Tag = proto[1:]
	}
	return selector, ok
}

// consulService reads [<tag>.]<service>.service[.<scope>]. The short scopes go first,
// so that a datacenter may be called ns, dc or peer.
func (z *Zone) consulService(labels string) (Selector, bool) {
	left, right, found := cutKeyword(labels, serviceLabel, 2)
	if !found {
		left, right, found = cutKeyword(labels, serviceLabel, 1+longestScope)
	}
	selector, ok := z.consulScope(right)
	return tagged(selector, left, found && ok)
}

// consulScopeAfter reads what may follow one of the keywords that take a single label before them.
func (z *Zone) consulScopeAfter(keyword, labels string) (Selector, bool) {
	selector, ok := z.consulScope(labels)
	switch {
	case keyword == queryLabel && z.Queries && labels == "":
		selector.Where = z.QueryWhere
		return selector, true
	case keyword == queryLabel && z.Queries, keyword == addrLabel:
		return selector, isWhere(labels)
	case keyword == virtualLabel && z.Virtual:
		return selector, ok && selector.Where == ""
	}
	return selector, false
}

// consulScope reads [<scope>].
func (z *Zone) consulScope(labels string) (Selector, bool) {
	selector := z.Namespaces.selector()
	if isWhere(labels) {
		selector.Where = labels
		return selector, true
	}
	namespace, where, ok := z.labelledScope(labels)
	if namespace != "" {
		selector = Selector{Namespace: namespace}
	}
	selector.Where = where
	return selector, ok
}

// labelledScope reads pairs of a value and a label that says what it is.
func (z *Zone) labelledScope(labels string) (namespace, where string, ok bool) {
	for labels != "" {
		var value, label string
		value, labels = cutFirst(labels)
		label, labels = cutFirst(labels)
		switch {
		case label == namespaceLabel && namespace == "" && IsLabel(value):
			namespace = value
		case label == datacenterLabel && where == "" && isWhere(value),
			label == peerLabel && where == "" && slices.Contains(z.Clusters, value):
			where = value
		default:
			return "", "", false
		}
	}
	return namespace, where, true
}

// readHex reads an address as Consul writes it into SRV targets.
func (n *Name) readHex(label string) bool {
	octets, err := hex.DecodeString(label)
	ip, ok := netip.AddrFromSlice(octets)
	if err != nil || !ok {
		return false
	}
	n.Kind, n.Endpoint = HexAddress, netip.AddrPortFrom(ip.Unmap(), 0)
	return true
}

// addConsulAncestors reads the labels as the end of a Consul name.
func (s *selectors) addConsulAncestors(z *Zone, labels string) {
	selector, ok := z.consulService(labels)
	selector.TagEnds = true
	s.add(selector, ok && selector.Tag != "")

	first, rest := cutFirst(labels)
	s.add(z.consulBelowProto(first, rest))
	s.add(z.consulScope(labels))
	if first == serviceLabel {
		s.add(z.consulScope(rest))
	}
	if selector, ok := z.consulScopeAfter(first, rest); ok && first == virtualLabel {
		s.addVirtual(selector)
	} else {
		s.add(selector, ok)
	}
	s.addOpenScopes(z, labels)
}

// addOpenScopes reads the labels as the end of a scope, whose missing parts may be anything.
func (s *selectors) addOpenScopes(z *Zone, labels string) {
	label, rest := cutFirst(labels)
	namespace, where, ok := z.labelledScope(labels)
	if !ok {
		namespace, where, ok = z.labelledScope(rest)
		ok = ok && (label == namespaceLabel && namespace == "" || where == "" && (label == datacenterLabel || label == peerLabel))
	}
	if !ok {
		return
	}
	wheres := []string{where}
	switch {
	case where != "":
	case label == peerLabel:
		wheres = z.Clusters
	default:
		wheres = []string{Everywhere}
	}
	for _, where := range wheres {
		s.add(Selector{Namespace: namespace, Where: where}, true)
		s.add(Selector{Group: ByNode, Where: where}, z.Nodes && namespace == "" && label != namespaceLabel)
	}
	if z.Virtual && where == "" && strings.HasSuffix(labels, namespaceLabel) && label != datacenterLabel && label != peerLabel {
		s.addVirtual(Selector{Namespace: namespace})
	}
}
