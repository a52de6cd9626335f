package names

import "iter"

// Spell returns the names in the zone for a service's selector, the main form first,
// some perhaps twice. Forms that an earlier rule reads as something else are left out.
func (z *Zone) Spell(selector Selector) iter.Seq[string] {
	return func(yield func(string) bool) { z.spell(selector, yield) }
}

// spell is apart so that Spell is inlined, and allocates only the names.
func (z *Zone) spell(selector Selector, yield func(string) bool) {
	tag, service, namespace, where := selector.Tag, selector.Service, selector.Namespace, selector.Where
	// A name that merges the namespace with others is the service's too.
	merged := selector
	if z.Style == Consul && z.Namespaces.Includes(namespace) {
		merged = z.Namespaces.selector()
		merged.Tag, merged.Service, merged.Where = tag, service, where
	}
	// form returns false once yield has.
	form := func(labels ...string) bool {
		name := z.join(labels)
		if !Fits(name) || !z.Contains(name) {
			return true
		}
		read := z.Parse(name)
		return read.Kind != Instances || read.Selector != merged || yield(name)
	}
	underscored := func(proto string) bool {
		return form("_"+service, proto, serviceLabel, namespace, where) &&
			form("_"+service, proto, serviceLabel, where) &&
			form("_"+service, proto, where)
	}
	more := form(tag, service, serviceLabel, namespace, where) &&
		form(tag, service, namespace, serviceLabel) &&
		form(tag, service, serviceLabel, where) &&
		form(service, namespace)
	if more && tag != "" {
		underscored("_" + tag)
	} else if more && underscored("_tcp") {
		underscored("_udp")
	}
}

// join puts the labels that are not empty before the zone's suffix, in one allocation.
func (z *Zone) join(labels []string) string {
	name := make([]byte, 0, maxName)
	for _, label := range labels {
		if len(name) > 0 && label != "" {
			name = append(name, '.')
		}
		name = append(name, label...)
	}
	return string(append(name, z.suffix...))
}

// MainForm returns the first name that any of the zones has for a service's selector, or "".
func (zones Zones) MainForm(selector Selector) string {
	for i := range zones {
		for name := range zones[i].Spell(selector) {
			return name
		}
	}
	return ""
}

// VirtualForm is MainForm for the virtual name of a service or tag.
func (zones Zones) VirtualForm(selector Selector) string {
	for i := range zones {
		zone, labels := &zones[i], []string{selector.Tag, selector.Service, virtualLabel, selector.Namespace}
		if zone.Style == Consul {
			labels = append(labels, namespaceLabel)
		}
		if name := zone.join(labels); Fits(name) && zone.Contains(name) && zone.Parse(name) == (Name{Kind: Virtual, Selector: selector}) {
			return name
		}
	}
	return ""
}
