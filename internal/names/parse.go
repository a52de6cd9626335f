// Package names is the grammar of the plugin's DNS names. What a name means
// depends on the name and its zone alone, never on what is registered.
package names

import (
	"cmp"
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
	nodeLabel       = "node"
	virtualLabel    = "virtual"
	nameServerLabel = "ns"
	statusLabel     = "_status"
	whyLabel        = "_why"
	anyTag          = "*"
)

// Parse reads a lower-case name that the zone contains. The first rule that fits decides:
//
//	<address>-<port>.addr, ns.addr
//	_<service>._<proto>.service[.<namespace>[.<where>]]
//	_<service>._<proto>.<job>.job.<namespace>[.<where>]
//	_<x>._tcp.<name>, _<x>._udp.<name>      where <name> stands for instances
//	_status, _why.<name>
//	[<tag>.]<service>.service.<namespace>[.<where>]
//	<service>.service, [<tag>.]<service>.<namespace>.service
//	[<service>.]<job>.job.<namespace>[.<where>]
//	[<service>.]<alloc>.alloc.<namespace>[.<where>]
//	<service>.virtual[.<namespace>]
//	<node>.node[.<where>]
//	<tag>.<service>.virtual[.<namespace>]
//	<service>.<namespace>
//
// A Consul zone has the first of these, and then rules of its own.
func (z *Zone) Parse(name string) (read Name) {
	read.Read(z, name)
	return read
}

// Read is Parse into an empty Name.
func (n *Name) Read(z *Zone, name string) {
	switch {
	case name == z.Name && !z.nested:
		n.Kind = Apex
	case z.Style == Reverse:
		n.readPointer(name)
	case !n.readTarget(z, name):
		n.readLabels(z, name, z.labels(name))
	}
}

// labels returns what the grammar reads, which is nothing if the name has an escape:
// no text that forms a name needs one.
func (z *Zone) labels(name string) string {
	labels := name[:max(len(name)-len(z.suffix), 0)]
	if strings.Contains(labels, `\`) {
		return ""
	}
	return labels
}

func (n *Name) readLabels(z *Zone, name, labels string) {
	switch {
	case labels == "":
	case z.Style == Consul:
		n.readConsul(z, name, labels)
	case labels[0] != '_':
		n.readPlain(z, labels)
	case !n.readUnderscored(z, labels):
		n.readExplanation(z, name, labels)
	}
}

func (n *Name) readUnderscored(z *Zone, labels string) bool {
	first, rest := cutFirst(labels)
	proto, below := cutFirst(rest)
	if !strings.HasPrefix(proto, "_") {
		return false
	}
	selector, ok := z.belowProto(proto, below)
	if ok {
		selector.Service = first[1:]
		ok = IsLabel(selector.Service)
	} else {
		selector, ok = z.instances(below)
		selector.Prefix = labels[:len(first)+1+len(proto)]
		ok = ok && isTransport(proto) && below[0] != '_'
	}
	if ok {
		n.Kind, n.Selector, n.SRVOnly = Instances, selector, true
	}
	return ok
}

func (n *Name) readExplanation(z *Zone, name, labels string) bool {
	switch first, rest := cutFirst(labels); {
	case first == statusLabel && dotted(name[len(first)+1:]) == dotted(z.Name):
		n.Kind = Status
	case first == whyLabel && rest != "" && name != z.Name:
		n.Kind = Why
	}
	return n.Kind != Nothing
}

func isTransport(proto string) bool { return proto == "_tcp" || proto == "_udp" }

// belowProto reads an RFC 2782 name from its second label on.
func (z *Zone) belowProto(proto, below string) (selector Selector, ok bool) {
	first, rest := cutFirst(below)
	switch {
	case below == serviceLabel:
		selector, ok = Selector{Namespace: z.DefaultNamespace}, true
	case first == serviceLabel:
		selector, ok = scope(rest)
	}
	if !ok {
		selector, ok = grouped(below, jobLabel, ByJob)
		ok = ok && selector.Service == ""
	}
	if !isTransport(proto) && proto[1:] != anyTag {
		selector.Tag = proto[1:]
	}
	return selector, ok && proto != "_"
}

// instances reads the forms without underscores that stand for instances.
func (z *Zone) instances(labels string) (Selector, bool) {
	var name Name
	name.readPlain(z, labels)
	return name.Selector, name.Kind == Instances
}

// readPlain reads the forms without underscores.
func (n *Name) readPlain(z *Zone, labels string) {
	left, right, found := cutKeyword(labels, serviceLabel, 3)
	if !found {
		n.readWithoutService(z, labels)
		return
	}
	if rest, namespace := cutLast(left); right == "" && rest != "" {
		left, right = rest, namespace
	} else if right == "" {
		right = z.DefaultNamespace
	}
	selector, ok := scope(right)
	n.setInstances(tagged(selector, left, ok))
}

func (n *Name) readWithoutService(z *Zone, labels string) {
	service, namespace := cutFirst(labels)
	switch {
	case n.setInstances(grouped(labels, jobLabel, ByJob)):
	case n.setInstances(grouped(labels, allocLabel, ByAlloc)):
	case n.readVirtual(z, service, namespace):
	case n.readNode(z, labels):
	case n.readTaggedVirtual(z, labels):
	default:
		n.setInstances(Selector{Service: service, Namespace: namespace}, IsLabel(service) && IsLabel(namespace))
	}
}

func (n *Name) setInstances(selector Selector, ok bool) bool {
	if ok {
		n.Kind, n.Selector = Instances, selector
	}
	return ok
}

func (n *Name) readVirtual(z *Zone, service, labels string) bool {
	namespace, ok := z.virtualScope(labels)
	if !ok || !IsLabel(service) {
		return false
	}
	n.Kind, n.Service, n.Namespace = Virtual, service, namespace
	return true
}

func (n *Name) readTaggedVirtual(z *Zone, labels string) bool {
	tag, rest := cutFirst(labels)
	service, rest := cutFirst(rest)
	if !IsLabel(tag) || !n.readVirtual(z, service, rest) {
		return false
	}
	n.Tag = tag
	return true
}

// virtualScope reads virtual[.<namespace>].
func (z *Zone) virtualScope(labels string) (namespace string, ok bool) {
	keyword, namespace := cutFirst(labels)
	namespace = cmp.Or(namespace, z.DefaultNamespace)
	return namespace, z.Virtual && keyword == virtualLabel && IsLabel(namespace)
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

func isWhere(label string) bool { return label == "" || label == Everywhere || IsLabel(label) }
