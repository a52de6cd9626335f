package registry

import (
	"maps"
	"slices"
	"strings"
)

// What each thing takes in the watch, the peers' replica, the record set and its indexes together, besides
// its texts. TestAtSizeTheCountIsWhatTheHeapHolds in package watch keeps them true.
const (
	serviceSize      = 600
	registrationSize = 330
	nodeSize         = 400
	hostnameSize     = 600
	// A tag of one label also has entries in an index.
	tagSize, indexedTagSize = 40, 125
	// A service's first few short tags are likely to be those of others too, and then take nothing.
	commonTags, shortTag = 3, 16
	// A larger service keeps a set of its instances, and an index of their tags.
	smallService, memberSize, postingSize = 8, 80, 16

	// SmallestService is the least that a service with an instance takes.
	SmallestService = serviceSize + registrationSize
	// UnreadService is what one without takes.
	UnreadService = serviceSize
)

// Size returns about how many bytes it takes to serve the service.
func (s Service) Size() int {
	if s.Gone() {
		return 0
	}
	size, previous, common := serviceSize+len(s.Key.Service), &Registration{}, 0
	for i := range s.Registrations {
		r := &s.Registrations[i]
		size += registrationSize + len(r.ID)
		if r.Job != previous.Job {
			size += len(r.Job)
		}
		if isHostname(r.Address) {
			size += hostnameSize + 2*len(r.Address)
		}
		if len(s.Registrations) > smallService {
			size += memberSize + postingSize*len(r.Tags)
		}
		if len(r.Tags) > commonTags && !slices.Equal(r.Tags, previous.Tags) {
			size += tagSize * len(r.Tags) // A list of its own, even if most of its texts are shared.
		}
		for at, tag := range r.Tags {
			switch {
			case at < len(previous.Tags) && tag == previous.Tags[at]:
			case common < commonTags && len(tag) <= shortTag:
				common++
			case strings.ContainsAny(tag, ".="):
				size += len(tag)
			default:
				size += len(tag) + indexedTagSize
			}
		}
		previous = r
	}
	return size
}

func isHostname(address string) bool {
	for _, c := range []byte(address) {
		if c > '9' {
			return !strings.Contains(address, ":")
		}
	}
	return false
}

// Size returns about how many bytes it takes to serve the node.
func (n Node) Size() int {
	return nodeSize + len(n.ID) + len(n.Name) + len(n.Datacenter) + len(n.Address)
}

// Size returns about how many bytes it takes to serve the services.
func (d *Dump) Size() (bytes int) {
	for _, service := range d.Services {
		bytes += service.Size()
	}
	return bytes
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
