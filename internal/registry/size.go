package registry

import (
	"maps"
	"slices"
	"strings"
)

// What each thing takes in the watch, the record set and its indexes together, besides
// its texts. TestSizeIsWhatTheHeapHolds in package watch keeps them true.
const (
	serviceSize      = 480
	registrationSize = 390
	hostnameSize     = 700
	tagSize          = 40
	// A tag of one label also has entries in an index, unless another service has brought
	// them. That is likely for the first few.
	indexedTagSize, commonTags = 110, 3
	nodeSize                   = 400

	// SmallestService is the least that a service with an instance takes.
	SmallestService = serviceSize + registrationSize
)

// Size returns about how many bytes it takes to serve the service.
func (s Service) Size() int {
	if s.Gone() {
		return 0
	}
	size := serviceSize + len(s.Key.Service)
	var previous *Registration
	for i := range s.Registrations {
		size += s.Registrations[i].SizeAfter(previous)
		previous = &s.Registrations[i]
	}
	return size
}

// SizeAfter returns what r adds to a service, given the registration before it, or nil.
func (r *Registration) SizeAfter(previous *Registration) int {
	size := registrationSize + len(r.ID)
	if previous == nil || previous.Job != r.Job {
		size += len(r.Job)
	}
	if strings.ContainsFunc(r.Address, func(c rune) bool { return c > '9' }) && !strings.Contains(r.Address, ":") {
		size += hostnameSize + 2*len(r.Address)
	}
	if previous != nil && slices.Equal(previous.Tags, r.Tags) {
		return size
	}
	for i, tag := range r.Tags {
		size += tagSize + len(tag)
		if (previous != nil || i >= commonTags) && !strings.ContainsAny(tag, ".=") {
			size += indexedTagSize
		}
	}
	return size
}

// Size returns about how many bytes it takes to serve the node.
func (n Node) Size() int {
	return nodeSize + len(n.ID) + len(n.Name) + len(n.Datacenter) + len(n.Address)
}

// Trim drops services, in place, until the rest take at most so many bytes. The largest namespaces
// lose first, and leave the scope. It reports whether it dropped any.
func (d *Dump) Trim(limit int) bool {
	sizes := map[string]int{}
	for _, service := range d.Services {
		sizes[service.Key.Namespace] += service.Size()
	}
	level, fits := fairLevel(slices.Sorted(maps.Values(sizes)), limit)
	if fits {
		return false
	}
	kept, cut := map[string]int{}, slices.Clone(d.Status.Scope.Denied)
	d.Services = slices.DeleteFunc(d.Services, func(service Service) bool {
		size := kept[service.Key.Namespace] + service.Size()
		if size <= level {
			kept[service.Key.Namespace] = size
		}
		return size > level
	})
	for namespace, size := range sizes {
		if size > level {
			cut = append(cut, namespace)
		}
	}
	slices.Sort(cut)
	d.Status.Scope.Denied = slices.Compact(cut)
	return true
}

// fairLevel returns what the largest of some sorted sizes must be cut to, unless all fit into the limit.
func fairLevel(sizes []int, limit int) (level int, fits bool) {
	for i, size := range sizes {
		if level = limit / (len(sizes) - i); size > level {
			return level, false
		}
		limit -= size
	}
	return 0, true
}
