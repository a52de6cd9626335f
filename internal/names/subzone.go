package names

import (
	"slices"
	"strings"
)

// Nest makes the zone a sub-zone of one above it, and reports whether it did. Its names
// then mean what they do there, while its SOA and SRV targets stay its own: a resolver
// that forwards only this zone rejects records from outside it.
func (z *Zone) Nest(parent *Zone) bool {
	if !z.mayNestIn(parent) {
		return false
	}
	z.Grammar, z.nested = parent.Grammar, true
	if dotted(z.Name) == parent.AddrSuffix {
		z.setAddrSuffix(parent.AddrSuffix)
	}
	return true
}

func (z *Zone) mayNestIn(parent *Zone) bool {
	switch {
	case z.Name == parent.Name || !parent.Contains(z.Name) || z.Style == Reverse || parent.Style == Reverse:
		return false
	case z.Style == Consul && (parent.Style != Consul || z.Namespaces != parent.Namespaces):
		return false // It has asked for other names than its parent's.
	case z.holdsKeywordBelow(parent):
		return true
	}
	// What is left is a namespace or a <where>, unless it is a zone like nomad.example.com.
	labels := parent.labels(z.Name)
	if first, _ := cutFirst(labels); parent.Name == "." || first+"." == DefaultZone {
		return false
	}
	_, isScope := scope(labels)
	return isScope || parent.Style == Consul
}

// NestIfPart is Nest for a zone that is plainly a part of the other, such as
// service.shop.nomad. One such as eu.nomad may well be meant as a zone of its own.
// A sub-zone moves only to a nearer parent, so the order of the calls does not matter.
func (z *Zone) NestIfPart(parent *Zone) bool {
	nearer := !z.nested || len(parent.suffix) > len(z.suffix)
	return nearer && parent.Contains(z.Name) && z.holdsKeywordBelow(parent) && z.Nest(parent)
}

func (z *Zone) holdsKeywordBelow(parent *Zone) bool {
	// Below the root, service.nomad is not the service names of a namespace "nomad".
	return parent.Name != "." && slices.ContainsFunc(strings.Split(parent.labels(z.Name), "."), func(label string) bool {
		return IsKeyword(label) || label == nodeLabel && parent.Nodes || label == virtualLabel && parent.Virtual
	})
}

// Nest makes each zone a sub-zone of the nearest above it, if it can be one.
func (zones Zones) Nest() {
	byLength := make([]*Zone, len(zones))
	for i := range zones {
		byLength[i] = &zones[i]
	}
	slices.SortFunc(byLength, func(a, b *Zone) int { return len(a.Name) - len(b.Name) })
	for _, zone := range byLength {
		if parent := zones.Above(zone.Name); parent != nil {
			zone.Nest(parent)
		}
	}
}

// Above returns the nearest zone that contains a name and has its apex elsewhere, or nil.
func (zones Zones) Above(name string) *Zone {
	_, parent := cutFirst(name)
	return zones.Match(parent)
}
