package view

import (
	"cmp"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
)

// An address may be a name in our own zones, whose instances may have such addresses too.
const (
	maxAliasDepth = 4
	maxAliases    = 32
)

// completeAddresses adds the addresses behind names in our own zones, and fails the
// look-up if it has no address yet may well have one.
func (v *View) completeAddresses(result *Result) {
	var unknown *Reason
	if result.Set.Aliased {
		result.Set, unknown = v.followAliases(result.Set)
	}
	if result.Set.Unresolved {
		unknown = cmp.Or(unknown, hostUnresolved)
	}
	if unknown != nil && len(result.Set.V4)+len(result.Set.V6) == 0 {
		result.miss(unknown)
	}
}

// followAliases returns a set for its addresses only: its Members include the aliases' own.
func (v *View) followAliases(start *catalog.Set) (*catalog.Set, *Reason) {
	var (
		parts   = []catalog.Part{{Set: start}}
		visited []string
		unknown *Reason
	)
	for depth, done := 0, 0; done < len(parts); depth++ {
		level := parts[done:]
		done = len(parts)
		for _, part := range level {
			for _, target := range part.Set.Aliases() {
				if slices.Contains(visited, target) || depth == maxAliasDepth || len(visited) == maxAliases {
					if depth > 0 {
						unknown = cmp.Or(unknown, aliasDeadEnd)
					}
					continue
				}
				visited = append(visited, target)
				if alias := v.findAlias(target); alias.Set != nil {
					parts = append(parts, catalog.Part{Set: alias.Set})
				} else if alias.Presence == Unknown {
					unknown = cmp.Or(unknown, alias.Reason)
				} else if alias.CNAME != "" || v.config.Fall.Through(target) {
					unknown = cmp.Or(unknown, aliasDeadEnd) // Somebody else may have its address.
				}
			}
		}
	}
	return catalog.Merge(parts), unknown
}

// findAlias does not follow a locality's CNAME, which would make a query wait.
func (v *View) findAlias(host string) (result Result) {
	// The clusters are shared only between stanzas with the same zones, so one matches.
	v.Find(&result, v.config.Zones.Match(host), host, false)
	switch {
	case result.Name.SRVOnly:
		return Result{}
	case result.Address.IsValid():
		result.Set = catalog.SetOf(result.Address)
	}
	return result
}
