package view

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// VirtualName is a service, or its instances that have a tag. It is in lower case.
type VirtualName struct {
	registry.Key
	Tag string
}

func (n VirtualName) selector() names.Selector {
	return names.Selector{Namespace: n.Namespace, Service: n.Service, Tag: n.Tag}
}

// VirtualAddresses knows the address of each virtual name, also for a while after its
// last instance has gone. No method takes a lock.
type VirtualAddresses interface {
	// Address says why there is none in words fit for any DNS client, and with
	// nameless that there is to be no such name at all.
	Address(VirtualName) (ip netip.Addr, problem string, nameless bool)
	// Namespaces yields those that have names.
	Namespaces() iter.Seq[string]
	// NameIn returns the first name with an address in the prefix, or the zero one.
	NameIn(netip.Prefix) (first VirtualName, known bool)
	// Explain returns lines for a _why answer.
	Explain(VirtualName) []string
}

// SetVirtual says where all views get their virtual addresses.
func (l *Live) SetVirtual(addresses VirtualAddresses) { l.virtual.Store(&addresses) }

// VirtualTags returns, sorted, the tags of a service that form virtual names.
func (v *View) VirtualTags(key registry.Key) []string {
	return virtualTags(v.instances(VirtualName{Key: key}.selector()))
}

func virtualTags(instances iter.Seq[*catalog.Instance]) []string {
	tags := map[string]bool{}
	for instance := range instances {
		for _, tag := range instance.Tags() {
			if names.IsLabel(tag) {
				tags[tag] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(tags))
}

// findVirtual gives an address to each name that has any registration, in whatever state, or lately had.
func (v *View) findVirtual(result *Result) {
	name, found := v.findVirtualName(result)
	if !found {
		return
	}
	addresses := v.virtual.Load()
	if addresses == nil {
		result.unavailable(virtualNotReady)
		return
	}
	switch ip, problem, nameless := (*addresses).Address(name); {
	case ip.IsValid():
		result.Address = ip
	case !nameless:
		result.unavailable(&Reason{Other, problem})
	case name.Tag == "" && slices.ContainsFunc(v.VirtualTags(name.Key), func(tag string) bool { return v.hasVirtualAddress(VirtualName{name.Key, tag}) }):
		result.Name.Kind, result.Reason = names.Nothing, &Reason{Other, problem}
	default:
		result.Presence, result.Reason = Absent, &Reason{Other, problem}
	}
}

// findVirtualName returns the one service or tag that a name stands for. An address
// leads to one, so a name that merges namespaces must not choose among them.
func (v *View) findVirtualName(result *Result) (name VirtualName, found bool) {
	selector := &result.Name.Selector
	for i := range v.Clusters {
		cluster := &v.Clusters[i]
		if cluster.Unusable != nil {
			continue
		}
		for _, namespace := range cluster.appendNamespaces(make([]string, 0, 4), selector) {
			switch other := virtualNameIn(namespace, selector); {
			case !cluster.hasVirtualName(other):
			case found && other != name:
				result.unavailable(ambiguousVirtual)
				return name, false
			default:
				name, found, result.Reason = other, true, cmp.Or(result.Reason, cluster.Stale)
			}
		}
	}
	if !found {
		return v.findLingering(result)
	}
	plain := v.findPlain(name)
	result.Reason = cmp.Or(plain.Reason, result.Reason)
	if plain.Presence == Unknown {
		result.unavailable(plain.Reason)
	}
	return name, plain.Presence != Unknown
}

// findPlain looks up the service or tag that a virtual name stands for.
func (v *View) findPlain(name VirtualName) (plain Result) {
	plain.Name.Selector = name.selector()
	v.findInstances(&plain)
	return plain
}

func virtualNameIn(namespace string, selector *names.Selector) VirtualName {
	return VirtualName{registry.Key{Namespace: namespace, Service: selector.Service}, selector.Tag}
}

func (c *Cluster) hasVirtualName(name VirtualName) bool {
	if name.Tag == "" {
		return c.HasService(name.Key)
	}
	selector := name.selector()
	return c.HasInAnyHealth(selector, catalog.Place{}) || c.MayHide(&selector)
}

// findLingering is findVirtualName for a name without registrations.
func (v *View) findLingering(result *Result) (name VirtualName, found bool) {
	selector := &result.Name.Selector
	result.Reason = v.Home().Stale
	if unknown := v.virtualUnknown(selector); unknown != nil {
		result.miss(unknown)
		return name, false
	}
	namespaces := []string{selector.Namespace}
	if selector.Merged {
		namespaces = v.virtualNamespaces(selector.Namespace)
	}
	for _, namespace := range namespaces {
		switch other := virtualNameIn(namespace, selector); {
		case !v.hasVirtualAddress(other):
		case found:
			result.unavailable(ambiguousVirtual)
			return name, false
		default:
			name, found = other, true
		}
	}
	if !found {
		result.miss(nil)
	}
	return name, found
}

func (v *View) hasVirtualAddress(name VirtualName) bool {
	addresses := v.virtual.Load()
	if addresses == nil {
		return false
	}
	ip, _, _ := (*addresses).Address(name)
	return ip.IsValid()
}

// virtualNamespaces returns those of a selector's namespaces that have virtual names.
func (v *View) virtualNamespaces(among string) (found []string) {
	addresses := v.virtual.Load()
	if addresses == nil {
		return nil
	}
	for namespace := range (*addresses).Namespaces() {
		if names.Namespaces(among).Includes(namespace) {
			found = append(found, namespace)
		}
	}
	return found
}

// virtualUnknown asks only the clusters that a virtual address can lead to. With a search
// domain, every outside name comes here first, and must not fail with a distant cluster.
func (v *View) virtualUnknown(selector *names.Selector) (unknown *Reason) {
	for _, member := range slices.Concat(v.route("").Tiers...) {
		cluster := &v.Clusters[member.Cluster]
		unknown = cmp.Or(unknown, cluster.Unusable)
		if !cluster.covers(selector) {
			unknown = cmp.Or(unknown, namespaceDenied)
		}
	}
	return unknown
}

// virtualPointers is servicePointers for virtual addresses.
func (v *View) virtualPointers(prefix netip.Prefix) (pointers []string, known bool) {
	addresses := v.virtual.Load()
	if addresses == nil {
		return nil, true
	}
	switch name, known := (*addresses).NameIn(prefix); {
	case name.Service == "":
		return nil, known
	case prefix.IsSingleIP():
		return []string{v.options.Forward.VirtualForm(name.selector())}, true
	}
	return []string{""}, true
}

// VirtualAddress returns that of a lower-case key, if it has one on this node.
func (v *View) VirtualAddress(key registry.Key) netip.Addr {
	var result Result
	result.Name.Namespace, result.Name.Service = key.Namespace, key.Service
	v.findVirtual(&result)
	return result.Address
}

// ExplainVirtual says where a virtual name leads on this node. It has no line for a name that does not exist.
func (v *View) ExplainVirtual(asked *names.Name) (lines []string) {
	result := &Result{Name: *asked}
	name, _ := v.findVirtualName(result)
	addresses := v.virtual.Load()
	if name.Service == "" || addresses == nil {
		return nil
	}
	for _, line := range (*addresses).Explain(name) {
		lines = append(lines, PlainText(line, 500))
	}
	return lines
}
