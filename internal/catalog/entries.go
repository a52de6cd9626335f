package catalog

import (
	"iter"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// difference gives -1 for each entry that only before lists, and 1 for each that only after does.
func difference[T comparable](before, after func(add func(T))) iter.Seq2[T, int] {
	const inBefore, inAfter = 1, 2
	return func(yield func(T, int) bool) {
		seen := map[T]uint8{}
		before(func(entry T) { seen[entry] |= inBefore })
		after(func(entry T) { seen[entry] |= inAfter })
		for entry, in := range seen {
			if in == inBefore && !yield(entry, -1) || in == inAfter && !yield(entry, 1) {
				return
			}
		}
	}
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

// groups, endpoints and facets list a service's entries in the indexes, some perhaps twice.
func (s *service) groups(add func(groupEntry)) {
	for instance := range s.usable {
		add(groupEntry{names.ByAlloc, s.key.Namespace, shortID(instance.Registration.Alloc), s.key.Service})
		if instance.job != "" {
			add(groupEntry{names.ByJob, s.key.Namespace, instance.job, s.key.Service})
		}
	}
}

func (s *service) endpoints(add func(endpointEntry)) {
	for instance := range s.usable {
		if instance.Host == nil {
			add(endpointEntry{instance.endpoint(), s.key})
		}
	}
}

func (s *service) facets(add func(facet)) {
	addEach := func(f facet) {
		for _, namespace := range [...]string{"", s.key.Namespace} {
			add(facet{f.group, namespace, "", f.tag})
			add(facet{f.group, namespace, f.datacenter, f.tag})
		}
	}
	if s.unread {
		// It has instances, and denying its ancestors would deny them.
		addEach(facet{group: names.ByService})
		addEach(facet{group: names.ByAlloc})
		addEach(unreadFacet(""))
	}
	var last *Instance
	for instance := range s.usable {
		if last != nil && last.State == instance.State && last.datacenter == instance.datacenter &&
			last.job == instance.job && slices.Equal(last.tags, instance.tags) {
			continue
		}
		last = instance
		addEach(facet{group: names.ByAlloc, datacenter: instance.datacenter})
		if instance.State != Served {
			continue
		}
		addEach(facet{group: names.ByService, datacenter: instance.datacenter})
		if instance.job != "" {
			addEach(facet{group: names.ByJob, datacenter: instance.datacenter})
		}
		for _, tag := range instance.tags {
			// Only a tag of one label, and only within a namespace, is ever asked for.
			if !strings.Contains(tag, ".") {
				add(facet{names.ByService, s.key.Namespace, "", tag})
				add(facet{names.ByService, s.key.Namespace, instance.datacenter, tag})
			}
		}
	}
}
