package catalog

import (
	"iter"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// difference gives -1 for each entry that only before lists, and 1 for each that only after does.
// It fills seen, which must be empty.
func difference[T comparable](seen map[T]uint8, before, after func(add func(T))) iter.Seq2[T, int] {
	const inBefore, inAfter = 1, 2
	return func(yield func(T, int) bool) {
		before(func(entry T) { seen[entry] |= inBefore })
		after(func(entry T) { seen[entry] |= inAfter })
		for entry, in := range seen {
			if in == inBefore && !yield(entry, -1) || in == inAfter && !yield(entry, 1) {
				return
			}
		}
	}
}

func union[T comparable](a, b func(add func(T))) map[T]struct{} {
	all := map[T]struct{}{}
	add := func(entry T) { all[entry] = struct{}{} }
	a(add)
	b(add)
	return all
}

// subtract returns the entries that only a lists. Its map stays as small as a.
func subtract[T comparable](a, b func(add func(T))) map[T]struct{} {
	rest := union(a, func(func(T)) {})
	if len(rest) > 0 {
		b(func(entry T) { delete(rest, entry) })
	}
	return rest
}

// cursor finds registrations in another build's instances. It may miss some, unless both are in the order of their IDs.
type cursor []Instance

func (c *cursor) find(registration *registry.Registration) *Instance {
	for ; len(*c) > 0; *c = (*c)[1:] {
		switch next := &(*c)[0]; {
		case next.Registration.Equal(*registration):
			*c = (*c)[1:]
			return next
		case next.Registration.ID > registration.ID:
			return nil
		}
	}
	return nil
}

// notIn returns a service with the instances whose entries the other build may lack.
func (s *service) notIn(other *service) *service {
	if len(s.instances) == 0 || len(other.instances) == 0 {
		return s
	}
	rest, others := &service{key: s.key}, cursor(other.instances)
	for instance := range s.usable {
		if same := others.find(instance.Registration); same == nil || same.Unreachable != instance.Unreachable {
			rest.instances = append(rest.instances, *instance)
		}
	}
	return rest
}

func (s *service) longestTaggedTTL() int16 {
	var longest int16
	for i := range s.instances {
		longest = max(longest, s.instances[i].ttl)
	}
	return longest
}

func (s *service) usable(yield func(*Instance) bool) {
	for i := range s.instances {
		if instance := &s.instances[i]; instance.State != Skipped && !yield(instance) {
			return
		}
	}
}

// jobs, groups, endpoints and facets list a service's entries in the indexes, some perhaps twice.
func (s *service) jobs(add func(hash uint64)) {
	last := ""
	for instance := range s.usable {
		if instance.job() != "" && instance.job() != last {
			add(groupHash(names.ByJob, s.key.Namespace, instance.job()))
			last = instance.job()
		}
	}
}

func (s *service) groups(add func(groupEntry)) {
	s.jobs(func(hash uint64) { add(groupEntry{hash, s.key}) })
	for instance := range s.usable {
		add(groupEntry{groupHash(names.ByAlloc, s.key.Namespace, instance.Registration.Alloc), s.key})
	}
}

func (s *service) endpoints(add func(endpointEntry)) {
	for instance := range s.usable {
		if instance.Host == nil && !instance.Unreachable {
			add(endpointEntry{instance.endpoint(), s.key})
		}
	}
}

// outline is all of an instance that its facets depend on, but for its tags.
type outline struct {
	place          Place
	served, hasJob bool
}

func (s *service) facets(indexedNodes []string) func(add func(facet)) {
	return func(add func(facet)) {
		namespace := s.key.Namespace
		if s.unread {
			// It has instances, and denying its ancestors would deny them.
			for _, f := range [...]facet{{group: names.ByService}, {group: names.ByAlloc}, unreadFacet("")} {
				add(f)
				f.namespace = namespace
				add(f)
			}
		}
		lastTags := map[outline][]string{}
		for instance := range s.usable {
			kind := outline{Place{Datacenter: instance.Datacenter()}, instance.State == Served || instance.Doubted, instance.job() != ""}
			if node := instance.Registration.Node; slices.Contains(indexedNodes, node) {
				kind.place.Node = node
			}
			tags, seen := lastTags[kind]
			if !seen {
				kind.facets("", add)
				kind.facets(namespace, add)
			}
			if !seen || !slices.Equal(tags, instance.Tags()) {
				lastTags[kind] = instance.Tags()
				kind.tagFacets("", instance.Tags(), add)
				kind.tagFacets(namespace, instance.Tags(), add)
			}
		}
	}
}

func (o outline) facets(namespace string, add func(facet)) {
	o.addInEachPlace(facet{group: names.ByAlloc, namespace: namespace}, add)
	if o.served {
		o.addInEachPlace(facet{group: names.ByService, namespace: namespace}, add)
	}
	if o.served && o.hasJob {
		o.addInEachPlace(facet{group: names.ByJob, namespace: namespace}, add)
	}
}

func (o outline) tagFacets(namespace string, tags []string, add func(facet)) {
	for _, tag := range tags {
		// Only a tag of one label is ever asked for.
		if o.served && !strings.Contains(tag, ".") {
			o.addInEachPlace(facet{group: names.ByService, namespace: namespace, tag: tag}, add)
		}
	}
}

func (o outline) addInEachPlace(f facet, add func(facet)) {
	for _, datacenter := range [...]string{"", o.place.Datacenter} {
		f.place = Place{Datacenter: datacenter}
		add(f)
		if o.place.Node != "" {
			f.place.Node = o.place.Node
			add(f)
		}
	}
}
