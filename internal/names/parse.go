// Package names is the grammar of the plugin's DNS names. What a name means
// depends on the name and its zone alone, never on what is registered.
package names

import (
	"net/netip"
	"strings"
)

// DefaultZone is served when the Corefile names none.
const DefaultZone = "nomad."

// Everywhere is the <where> of every datacenter of every cluster.
const Everywhere = "*"

const (
	serviceLabel    = "service"
	jobLabel        = "job"
	allocLabel      = "alloc"
	addrLabel       = "addr"
	nameServerLabel = "ns"
	statusLabel     = "_status"
	whyLabel        = "_why"
	anyTag          = "*"
)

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
)

// Selector picks instances. An empty field picks any, but for Where, whose default
// the Corefile gives.
type Selector struct {
	Namespace string
	Where     string
	// ID is the job or the allocation, as Group says.
	ID      string
	Service string
	Tag     string
	// TagEnds makes Tag stand for the longer tags that end in its labels.
	TagEnds bool
	Group   Group
}

// Name is a name as the grammar reads it.
type Name struct {
	Selector
	Kind Kind
	// SRVOnly is set for the forms with underscores, which have no addresses.
	SRVOnly  bool
	Endpoint netip.AddrPort
	Prefix   netip.Prefix
	// Subject is the name that a Why asks about.
	Subject string
}

// Parse reads a lower-case name that the zone contains. The first rule that fits decides:
//
//	<address>-<port>.addr, ns.addr
//	_<service>._<proto>.service[.<namespace>[.<where>]]
//	_<service>._<proto>.<job>.job.<namespace>[.<where>]
//	_<x>._tcp.<name>, _<x>._udp.<name>      where <name> is one of the last five
//	_status, _why.<name>
//	[<tag>.]<service>.service.<namespace>[.<where>]
//	<service>.service, [<tag>.]<service>.<namespace>.service
//	[<service>.]<job>.job.<namespace>[.<where>]
//	[<service>.]<alloc>.alloc.<namespace>[.<where>]
//	<service>.<namespace>
//
// A Consul zone has no namespaces, jobs or allocations, and reads instead:
//
//	_<service>._<proto>[.service][.<where>]
//	[<tag>.]<service>.service[.<where>]
func (z *Zone) Parse(name string) (read Name) {
	read.Read(z, name)
	return read
}

// Read is Parse into an empty Name.
func (n *Name) Read(z *Zone, name string) {
	if name == z.Name {
		n.Kind = Apex
		return
	}
	if z.Style == Reverse {
		n.readPointer(name)
		return
	}
	if label, found := strings.CutSuffix(name, z.AddrSuffix); found {
		if label == nameServerLabel {
			n.Kind = NameServer
			return
		}
		if endpoint, ok := parseEndpoint(label); ok {
			n.Kind, n.Endpoint = Endpoint, endpoint
			return
		}
	}
	if labels := z.labels(name); strings.HasPrefix(labels, "_") {
		n.readUnderscored(z, name, labels)
	} else if selector, ok := z.plain(labels); ok {
		n.Kind, n.Selector = Instances, selector
	}
}

// labels returns what the grammar reads, which is nothing if the name has an escape:
// no text that forms a name needs one.
func (z *Zone) labels(name string) string {
	labels := name[:len(name)-len(z.suffix)]
	if strings.Contains(labels, `\`) {
		return ""
	}
	return labels
}

func (n *Name) readUnderscored(z *Zone, name, labels string) {
	first, rest := cutFirst(labels)
	if proto, below := cutFirst(rest); strings.HasPrefix(proto, "_") {
		selector, ok := z.belowProto(proto, below)
		if ok {
			selector.Service = first[1:]
			ok = IsLabel(selector.Service)
		} else {
			selector, ok = z.plain(below)
			ok = ok && isTransport(proto) && below[0] != '_'
		}
		if ok {
			n.Kind, n.Selector, n.SRVOnly = Instances, selector, true
			return
		}
	}
	switch subject := name[len(first)+1:]; {
	case first == statusLabel && dotted(subject) == dotted(z.Name):
		n.Kind = Status
	case first == whyLabel && rest != "":
		n.Kind, n.Subject = Why, subject
	}
}

func isTransport(proto string) bool { return proto == "_tcp" || proto == "_udp" }

// belowProto reads an RFC 2782 name from its second label on.
func (z *Zone) belowProto(proto, below string) (selector Selector, ok bool) {
	first, rest := cutFirst(below)
	switch {
	case z.Style == Consul && first == serviceLabel:
		selector, ok = z.consulScope(rest)
	case z.Style == Consul:
		selector, ok = z.consulScope(below)
	case below == serviceLabel:
		selector, ok = Selector{Namespace: z.DefaultNamespace}, true
	case first == serviceLabel:
		selector, ok = scope(rest)
	}
	if !ok && z.Style != Consul {
		selector, ok = grouped(below, jobLabel, ByJob)
		ok = ok && selector.Service == ""
	}
	if !isTransport(proto) && proto[1:] != anyTag {
		selector.Tag = proto[1:]
	}
	return selector, ok && proto != "_"
}

// plain reads the forms without underscores.
func (z *Zone) plain(labels string) (Selector, bool) {
	if z.Style == Consul {
		left, right, found := cutKeyword(labels, serviceLabel, 2)
		selector, ok := z.consulScope(right)
		return tagged(selector, left, found && ok)
	}
	if left, right, found := cutKeyword(labels, serviceLabel, 3); found {
		if rest, namespace := cutLast(left); right == "" && rest != "" {
			left, right = rest, namespace
		} else if right == "" {
			right = z.DefaultNamespace
		}
		selector, ok := scope(right)
		return tagged(selector, left, ok)
	}
	if selector, ok := grouped(labels, jobLabel, ByJob); ok {
		return selector, true
	}
	if selector, ok := grouped(labels, allocLabel, ByAlloc); ok {
		return selector, true
	}
	service, namespace := cutFirst(labels)
	return Selector{Service: service, Namespace: namespace}, IsLabel(service) && IsLabel(namespace)
}

// cutKeyword splits at the leftmost keyword among the last few labels that has a label to its left.
func cutKeyword(labels, keyword string, few int) (left, right string, found bool) {
	rest := labels
	for range few {
		end := len(rest)
		var label string
		if rest, label = cutLast(rest); label == keyword && rest != "" {
			left, right, found = rest, labels[min(end+1, len(labels)):], true
		}
	}
	return left, right, found
}

// tagged adds [<tag>.]<service> to a selector.
func tagged(selector Selector, labels string, ok bool) (Selector, bool) {
	if selector.Tag, selector.Service = cutLast(labels); selector.Tag == anyTag {
		selector.Tag = ""
	}
	return selector, ok && IsLabel(selector.Service)
}

// grouped reads [<service>.]<id>.<keyword>.<namespace>[.<where>].
func grouped(labels, keyword string, group Group) (Selector, bool) {
	left, right, found := cutKeyword(labels, keyword, 3)
	if !found {
		return Selector{}, false
	}
	selector, ok := scope(right)
	selector.Group = group
	selector.Service, selector.ID = cutLast(left)
	return selector, ok && IsLabel(selector.ID) && (selector.Service == "" || IsLabel(selector.Service))
}

// scope reads <namespace>[.<where>].
func scope(labels string) (Selector, bool) {
	namespace, where := cutFirst(labels)
	return Selector{Namespace: namespace, Where: where}, IsLabel(namespace) && isWhere(where)
}

// consulScope reads [<where>].
func (z *Zone) consulScope(where string) (Selector, bool) {
	return Selector{Namespace: z.DefaultNamespace, Where: where}, isWhere(where)
}

func isWhere(label string) bool { return label == "" || label == Everywhere || IsLabel(label) }
