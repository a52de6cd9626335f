package names

import (
	"cmp"
	"slices"
	"strings"
)

// Style is the grammar of a zone.
type Style uint8

// The grammars.
const (
	Native Style = iota
	Consul
	Reverse
)

// Grammar is all that a Corefile says about how names read.
type Grammar struct {
	Style            Style
	DefaultNamespace string
	// Nodes and Virtual turn on the keywords node and virtual.
	Nodes, Virtual bool
	// ParentTargets puts SRV targets under the parent of the service's name.
	ParentTargets bool

	// The rest is for Consul zones. Namespaces are those that names without one cover.
	Namespaces Namespaces
	// Clusters are those that the label peer may name.
	Clusters []string
	// Queries turns on the keyword query, whose names are at QueryWhere unless they say otherwise.
	Queries    bool
	QueryWhere string

	// suffix follows the labels that the grammar reads. In a sub-zone it is its parent's.
	suffix string
}

// Zone is a zone and the way to read the names in it.
type Zone struct {
	// Name is in lower case and ends in a dot.
	Name string
	Grammar
	// AddrSuffix turns the label of an address into its name.
	AddrSuffix string
	// NameServer and Mailbox are the names in the zone's SOA record.
	NameServer, Mailbox string

	// nested is set for a sub-zone, whose apex is also a name of its parent.
	nested bool
}

// NewZone returns the zone of that name, in the style that the name implies. One such
// as service.nomad has the names of its parent that lie under it.
func NewZone(name, defaultNamespace string) Zone {
	zone := Zone{Name: name, Grammar: Grammar{DefaultNamespace: defaultNamespace, suffix: dotted(name)}, Mailbox: "hostmaster" + dotted(name)}
	zone.setAddrSuffix("." + addrLabel + zone.suffix)
	switch first, parent := cutFirst(name); {
	case strings.HasSuffix(zone.suffix, reverse4), strings.HasSuffix(zone.suffix, reverse6):
		zone.Style = Reverse
	case first == serviceLabel:
		zone.suffix = dotted(parent)
	}
	return zone
}

// NewConsulZone returns a zone that reads Consul's names.
func NewConsulZone(name string, namespaces Namespaces) Zone {
	zone := NewZone(name, "")
	zone.Style, zone.Namespaces, zone.suffix = Consul, namespaces, dotted(name)
	return zone
}

func (z *Zone) setAddrSuffix(suffix string) {
	z.AddrSuffix, z.NameServer = suffix, nameServerLabel+suffix
}

func dotted(zone string) string { return "." + strings.TrimPrefix(zone, ".") }

// Contains reports whether a lower-case name is the zone's apex or lies under it.
func (z *Zone) Contains(name string) bool { return isUnder(name, z.Name) }

func isUnder(name, ancestor string) bool {
	labels, found := strings.CutSuffix(name, ancestor)
	if !found || labels == "" || ancestor == "." {
		return found
	}
	labels, found = strings.CutSuffix(labels, ".")
	backslashes := len(labels) - len(strings.TrimRight(labels, `\`))
	return found && backslashes%2 == 0
}

// Zones is a set of zones.
type Zones []Zone

// Match returns the longest zone that contains a lower-case name, or nil.
func (zones Zones) Match(name string) *Zone {
	var best *Zone
	for i := range zones {
		if zone := &zones[i]; zone.Contains(name) && (best == nil || len(zone.Name) > len(best.Name)) {
			best = zone
		}
	}
	return best
}

// AnyUnder reports whether the apex of some zone is a lower-case name, or lies under it.
func (zones Zones) AnyUnder(name string) bool {
	for i := range zones {
		if isUnder(zones[i].Name, name) {
			return true
		}
	}
	return false
}

// Forward returns the zones whose names reverse zones point at, those with the most
// forms first. That is "nomad." if all are reverse zones.
func (zones Zones) Forward() Zones {
	forward := slices.DeleteFunc(slices.Clone(zones), func(zone Zone) bool { return zone.Style == Reverse })
	if len(forward) == 0 {
		zone := NewZone(DefaultZone, zones[0].DefaultNamespace)
		zone.Nodes, zone.Virtual = zones[0].Nodes, zones[0].Virtual
		return Zones{zone}
	}
	hidden := func(zone Zone) int { return strings.Count(zone.Name, ".") - strings.Count(zone.suffix[1:], ".") }
	slices.SortStableFunc(forward, func(a, b Zone) int {
		return cmp.Or(cmp.Compare(a.Style, b.Style), cmp.Compare(hidden(a), hidden(b)))
	})
	return forward
}

// Names returns the names of the zones.
func (zones Zones) Names() []string {
	list := make([]string, len(zones))
	for i := range zones {
		list[i] = zones[i].Name
	}
	return list
}
