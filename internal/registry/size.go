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
	// A small service's first few short tags are likely to be those of others too, and then take nothing.
	commonTags, shortTag = 3, 16
	// A larger service keeps the set of its instances, and an index that has each label of their tags too.
	memberSize, postingSize = 130, 16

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
	return serviceSize + len(s.Key.Service) + s.Registrations.size()
}

func (r Registrations) size() (bytes int) {
	if r.many != nil {
		return r.many.size
	}
	previous, common := &Registration{}, commonTags
	for i := range r.few {
		bytes, previous = bytes+r.few[i].sizeAfter(previous, &common), &r.few[i]
	}
	return bytes
}

// sizeGiven returns the size of many registrations. It looks at those that differ from an earlier list's, and at the one after each.
func (r Registrations) sizeGiven(earlier Registrations) int {
	if earlier.many == nil {
		return r.many.sizeOfRange(0, r.Len())
	}
	bytes, wasDone, isDone := earlier.size(), 0, 0
	for d := range r.Diff(earlier) {
		bytes += r.many.sizeOfRange(max(isDone, d.IsAt), d.IsEnd+1) - earlier.many.sizeOfRange(max(wasDone, d.WasAt), d.WasEnd+1)
		wasDone, isDone = d.WasEnd+1, d.IsEnd+1
	}
	return bytes
}

func (m *manyRegistrations) sizeOfRange(from, to int) (bytes int) {
	previous := &Registration{}
	for i, r := range m.list.Range(max(from-1, 0), min(to, m.list.Len())) {
		if i >= from {
			bytes += r.sizeAfter(previous, new(0)) + memberSize + postingSize*r.countTagTerms()
		}
		previous = r
	}
	return bytes
}

// sizeAfter leaves out what r shares with the previous registration, and so many common tags, which it counts down.
func (r *Registration) sizeAfter(previous *Registration, common *int) int {
	size := registrationSize + len(r.ID)
	if r.Job != previous.Job {
		size += len(r.Job)
	}
	if isHostname(r.Address) {
		size += hostnameSize + 2*len(r.Address)
	}
	if len(r.Tags) > commonTags && !slices.Equal(r.Tags, previous.Tags) {
		size += tagSize * len(r.Tags) // A list of its own, even if most of its texts are shared.
	}
	for at, tag := range r.Tags {
		switch {
		case at < len(previous.Tags) && tag == previous.Tags[at]:
		case *common > 0 && len(tag) <= shortTag:
			*common--
		case strings.ContainsAny(tag, ".="):
			size += len(tag)
		default:
			size += len(tag) + indexedTagSize
		}
	}
	return size
}

// countTagTerms counts the labels of the tags that may form names.
func (r *Registration) countTagTerms() (terms int) {
	for _, tag := range r.Tags {
		if !strings.Contains(tag, "=") {
			terms += 1 + strings.Count(tag, ".")
		}
	}
	return terms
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
