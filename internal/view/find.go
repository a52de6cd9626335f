package view

import (
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// Find fills in an empty result for a lower-case name that the zone contains. With
// addresses, its set also has the addresses behind names in our own zones, and a name
// whose addresses are not known yet is Unknown.
func (v *View) Find(result *Result, zone *names.Zone, name string, addresses bool) {
	result.Name.Read(zone, name)
	switch kind := result.Name.Kind; {
	case kind == names.Instances:
		v.findInstances(result)
		if result.Set != nil && addresses && !result.Name.SRVOnly {
			v.completeAddresses(result)
		}
		if result.Set != nil || result.CNAME != "" {
			return
		}
	case kind == names.Endpoint, kind == names.HexAddress:
		v.findAddress(result, v.options.Fall.Through(name))
	case kind == names.Node:
		v.findNode(result)
	case kind == names.Virtual:
		v.findVirtual(result)
	case kind == names.Pointer:
		v.findPointers(result, v.options.Fall.Through(name))
	case v.options.Explain && result.Name.IsExplanation():
		return
	default:
		v.findFixed(result)
	}
	if result.Presence != Present && !result.existsButUnavailable {
		v.findDescendant(result, zone, name)
	}
}

// findFixed finds a name that nothing registered brings about.
func (v *View) findFixed(result *Result) {
	// Without data, not even the apex is ours to vouch for.
	home, kind := v.Home(), result.Name.Kind
	result.Reason = home.Stale
	if home.Unusable != nil || kind != names.Apex && kind != names.NameServer {
		result.miss(home.Unusable)
	}
}

// KnownNamespace returns the name's namespace if a client cannot have made it up.
func (v *View) KnownNamespace(result *Result) string {
	if result.Name.Merged {
		return ""
	}
	namespace := result.Name.Namespace
	if result.Set != nil || namespace == v.options.DefaultNamespace || v.hasNamespace(namespace) {
		return namespace
	}
	return ""
}
