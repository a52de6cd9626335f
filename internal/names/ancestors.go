package names

// Below returns the selectors of the names that lie below a lower-case name, which for
// most names are none. If any of them picks an instance, the name exists even without
// records of its own, and denying it would deny them too (RFC 8020).
func (z *Zone) Below(name string) []Selector {
	if z.Style == Reverse || name == z.Name {
		return nil
	}
	labels := z.labels(name)
	if labels == "" {
		return nil
	}
	var below selectors
	switch {
	case z.Style == Consul:
		below.addConsulAncestors(z, labels)
	case labels[0] == '_':
		below.addUnderscored(z, labels)
	default:
		below.addLongerTags(z, labels)
		below.addScopes(labels)
		below.addGroups(labels)
		below.addVirtualScopes(z, labels)
	}
	if z.Nodes {
		below.addNodes(z, labels)
	}
	return below
}

type selectors []Selector

func (s *selectors) add(selector Selector, ok bool) {
	if ok {
		*s = append(*s, selector)
	}
}

func (s *selectors) addLongerTags(z *Zone, labels string) {
	selector, ok := z.instances(labels)
	selector.TagEnds = true
	s.add(selector, ok && selector.Tag != "")
}

func (s *selectors) addUnderscored(z *Zone, labels string) {
	proto, rest := cutFirst(labels)
	s.add(z.belowProto(proto, rest))
	if isTransport(proto) {
		s.add(z.instances(rest))
	}
}

// addVirtualScopes reads the labels as the end of a virtual name.
func (s *selectors) addVirtualScopes(z *Zone, labels string) {
	if namespace, ok := z.virtualScope(labels); ok {
		s.addVirtual(Selector{Namespace: namespace})
	} else if z.Virtual && IsLabel(labels) {
		s.addVirtual(Selector{Namespace: labels})
	}
}

// addVirtual adds the virtual names of a namespace, which like allocation names ignore health.
func (s *selectors) addVirtual(namespace Selector) {
	namespace.Group, namespace.VirtualNames = ByAlloc, true
	s.add(namespace, true)
}

// addScopes reads the labels as what follows a keyword, or as the end of the stock plugin's form.
func (s *selectors) addScopes(labels string) {
	// Either may exist without the other: allocation names ignore health, and a
	// locality's CNAME gives service names only. Job names add nothing to them.
	for _, group := range [...]Group{ByAlloc, ByService} {
		selector, ok := scope(labels)
		selector.Group = group
		s.add(selector, ok)
		s.add(Selector{Group: group, Where: labels}, isWhere(labels))
	}
	first, rest := cutFirst(labels)
	s.add(Selector{}, labels == serviceLabel)
	s.add(Selector{Namespace: first}, rest == serviceLabel && IsLabel(first))
}

var groupLabels = []string{ByService: serviceLabel, ByJob: jobLabel, ByAlloc: allocLabel}

// addGroups reads the labels as starting at a keyword, or at a job or an allocation.
func (s *selectors) addGroups(labels string) {
	first, rest := cutFirst(labels)
	for group, keyword := range groupLabels {
		if first == keyword {
			selector, ok := scope(rest)
			selector.Group = Group(group)
			s.add(selector, ok)
		}
		// An earlier rule may take the name of a job, yet leave it the names below.
		if keyword != serviceLabel {
			selector, ok := grouped(labels, keyword, Group(group))
			s.add(selector, ok && selector.Service == "")
		}
	}
}
