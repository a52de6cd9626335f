package catalog

import "slices"

// isPatch reports whether a large service's next build can be had from the last, and that is the quicker way.
func (c *change) isPatch() bool {
	// The instances of several sources are not in the order of their IDs.
	return c.old.many != nil && c.built.many != nil && !c.moved && len(c.old.sources()) == 1 && len(c.built.sources()) == 1 &&
		len(c.left)+len(c.came) <= c.built.countInstances()/4
}

// patch gives the new build the postings of the old, its plain set, and the large sets that queries have asked for.
// A set that cannot be patched is left to be made anew.
func (c *change) patch() {
	c.built.many.postings = c.patchedPostings()
	if plain := c.old.plainSet(); plain != nil {
		c.built.served.Store(c.patched(plain, &filter{}, c.built.derived.id))
	}
	c.old.derived.root.Load().each(func(node *derivedNode) {
		if f, set := node.filter.Load(), node.set.Load(); f != nil && set != nil {
			if next, newMembers := c.patchedFiltered(set, f); next != nil {
				c.built.remember(f, next, newMembers)
			}
		}
	})
}

// patchedFiltered also returns how many members take new memory. A filter that picks all that are served shares the plain set.
func (c *change) patchedFiltered(old *Set, f *filter) (next *Set, newMembers int) {
	wasPlain := old == c.old.plainSet()
	if wasPlain && !slices.ContainsFunc(c.came, func(i *Instance) bool { return f.picks(i) != (i.State == Served) }) {
		return c.built.plainSet(), 0
	}
	switch next = c.patched(old, f, c.built.derived.keyOf(f)); {
	case next == nil:
		return nil, 0
	case wasPlain:
		return next, next.Members.Len()
	}
	return next, max(next.Members.Len()-old.Members.Len(), 0)
}

// patched returns what newSet would make of the filter's instances after the change, given the set before. It returns
// nil if that has no members, if a hostname is involved, or if the last instance with some traits has left.
func (c *change) patched(old *Set, f *filter, key uint64) *Set {
	set := *old
	set.lineage = c.built.lineage(key)
	var (
		targets []string
		kept    []traits
	)
	for i, instance := range slices.Concat(c.left, c.came) {
		if !f.picks(instance) {
			continue
		}
		own := instance.traits()
		isAlike := func(other *Instance) bool { return f.picks(other) && other.traits() == own }
		switch {
		case instance.Host != nil:
			return nil
		case i >= len(c.left):
			set.addTraits(own)
		case slices.Contains(kept, own):
		case c.built.hasCandidate(f, isAlike):
			kept = append(kept, own)
		default:
			return nil
		}
		targets = append(targets, instance.Target)
	}
	slices.Sort(targets)

	// A negative weight takes that much from an address, and a member without one leaves.
	var (
		members   []Member
		addresses []address
	)
	for _, target := range slices.Compact(targets) {
		if was := c.old.memberAt(target, f); was.Instance != nil {
			members, addresses = append(members, Member{was.Instance, was.Priority, 0}), append(addresses, address{was.IP, -int(was.Weight)})
		}
		if is := c.built.memberAt(target, f); is.Instance != nil {
			members, addresses = append(members, is), append(addresses, address{is.IP, int(is.Weight)})
		}
	}
	set.Members = old.Members.Patch(members, compareMembers, func(_, changes []Member) []Member {
		return slices.DeleteFunc(changes, func(member Member) bool { return member.Weight == 0 })
	})
	set.addresses = old.addresses.Patch(addresses, compareAddresses, func(held, changes []address) []address {
		return slices.DeleteFunc(sumWeights(append(held, changes...)), func(a address) bool { return a.weight == 0 })
	})
	set.findBounds()
	return set.orNil()
}

// memberAt returns the zero member if the filter picks no instance with the target.
func (s *service) memberAt(target string, f *filter) (member Member) {
	found := s.many.postingsOf(target)
	for _, p := range s.many.postings.Range(found.from, found.to) {
		switch {
		case p.instance.Target != target || !f.picks(p.instance):
		case member.Instance == nil:
			member = memberOf(p.instance)
		default:
			member.absorb(memberOf(p.instance))
		}
	}
	return member
}
