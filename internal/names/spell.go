package names

import (
	"iter"
	"slices"
	"strings"
)

// Spell returns the names in the zone for a service's selector, the main form first,
// some perhaps twice. Forms that an earlier rule reads as something else are left out.
func (z *Zone) Spell(selector Selector) iter.Seq[string] {
	tag, service, namespace, where := selector.Tag, selector.Service, selector.Namespace, selector.Where
	// A name that merges the namespace with others is the service's too.
	merged := selector
	if z.Style == Consul && z.Namespaces.Includes(namespace) {
		merged = z.Namespaces.selector()
		merged.Tag, merged.Service, merged.Where = tag, service, where
	}
	return func(yield func(string) bool) {
		// form returns false once yield has.
		form := func(labels ...string) bool {
			name := strings.Join(slices.DeleteFunc(labels, func(label string) bool { return label == "" }), ".") + z.suffix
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
