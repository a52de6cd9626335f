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

// followed is where the aliases of a set lead.
type followed struct {
	// set is good for its addresses only: its Members include the aliases' own.
	set *catalog.Set
	// delegated are the aliases that fall through, or lead to a locality's CNAME.
	delegated []string
	unknown   *Reason
}

// completeAddresses adds the addresses behind names in our own zones, and fails the
// look-up if it has no address yet may well have one.
func (v *View) completeAddresses(result *Result) {
	var unknown *Reason
	if result.Set.Unresolved {
		unknown = hostUnresolved
	}
	if result.Set.Aliased {
		aliases := v.followAliases(result.Set, false)
		result.Set, result.Delegated, unknown = aliases.set, len(aliases.delegated) > 0, aliases.unknown
	}
	if unknown != nil && !result.Set.HasAddress() {
		result.miss(unknown)
	}
}

// DelegatedAliases returns the names behind a result that is Delegated.
func (v *View) DelegatedAliases(set *catalog.Set) []string {
	return v.followAliases(set, false).delegated
}

// leadsNowhere reports whether a set holds only hostnames for which we have no address.
// The look-ups that this takes do not ask it in turn, which bounds their number.
func (v *View) leadsNowhere(set *catalog.Set, nested bool) bool {
	if set.HasAddress() || !set.Aliased || nested {
		return set.Addressless()
	}
	aliases := v.followAliases(set, true)
	return !aliases.set.HasAddress() && len(aliases.delegated) == 0
}

func (v *View) followAliases(start *catalog.Set, nested bool) (all followed) {
	parts := []catalog.Part{{Set: start}}
	var visited []string
	for depth, done := 0, 0; done < len(parts); depth++ {
		level := parts[done:]
		done = len(parts)
		for _, part := range level {
			for _, target := range part.Set.Aliases() {
				if slices.Contains(visited, target) || depth == maxAliasDepth || len(visited) == maxAliases {
					if depth > 0 {
						all.unknown = cmp.Or(all.unknown, aliasDeadEnd)
					}
					continue
				}
				visited = append(visited, target)
				if set := v.findAlias(&all, target, nested); set != nil {
					parts = append(parts, catalog.Part{Set: set})
				}
			}
		}
	}
	all.set = catalog.Merge(parts)
	if all.set.Unresolved {
		all.unknown = cmp.Or(all.unknown, hostUnresolved)
	}
	if len(all.delegated) > 0 {
		all.unknown = cmp.Or(all.unknown, AliasDelegated)
	}
	return all
}

// findAlias returns the instances or the address of a name, or else notes why there may be some.
func (v *View) findAlias(all *followed, host string, nested bool) *catalog.Set {
	result := Result{nested: nested}
	// The clusters are shared only between stanzas with the same zones, so one matches.
	v.Find(&result, v.options.Zones.Match(host), host, false)
	switch {
	case result.Name.SRVOnly:
	case result.Set != nil:
		return result.Set
	case result.Address.IsValid():
		return catalog.SetOf(result.Address)
	case result.Presence == Unknown:
		all.unknown = cmp.Or(all.unknown, result.Reason)
	case result.CNAME != "", result.Presence == Absent && v.options.Fall.Through(host):
		all.delegated = append(all.delegated, host)
	}
	return nil
}
