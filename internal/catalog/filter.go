package catalog

import (
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// Place narrows a look-up to a datacenter or a node, in lower case.
type Place struct {
	Datacenter, Node string
}

// Holds reports whether the instance runs in the place.
func (p Place) Holds(instance *Instance) bool {
	return (p.Datacenter == "" || p.Datacenter == instance.Datacenter()) && (p.Node == "" || p.Node == instance.Registration.Node)
}

// filter picks instances within a service.
type filter struct {
	Place
	group           names.Group
	id, tag, prefix string
	tagEnds         bool
	// doubted picks the instances that are withheld on a doubt too.
	doubted bool
}

// shortAllocID is the length of NOMAD_SHORT_ALLOC_ID.
const shortAllocID = 8

func newFilter(selector *names.Selector, place Place) filter {
	return filter{Place: place, group: selector.Group, id: selector.ID, tag: selector.Tag, prefix: selector.Prefix, tagEnds: selector.TagEnds}
}

// names reports whether the instance falls under the filter, served or not.
func (f *filter) names(instance *Instance) bool {
	switch {
	case !f.Holds(instance),
		f.prefix != "" && !instance.HasPrefix(f.prefix),
		f.group == names.ByJob && (instance.job() == "" || f.id != "" && f.id != instance.job()),
		f.group == names.ByAlloc && f.id != "" && f.id != instance.Registration.Alloc && f.id != shortID(instance.Registration.Alloc):
		return false
	case f.tagEnds:
		return slices.ContainsFunc(instance.Tags(), func(tag string) bool {
			before, found := strings.CutSuffix(tag, f.tag)
			return found && strings.HasSuffix(before, ".")
		})
	}
	return f.tag == "" || slices.Contains(instance.Tags(), f.tag)
}

// picks reports whether the instance belongs in the answer.
func (f *filter) picks(instance *Instance) bool {
	ignoresHealth := f.group == names.ByAlloc || f.doubted && instance.Doubted
	return (instance.State == Served || instance.State == Withheld && ignoresHealth && !instance.Unreachable) && f.names(instance)
}

// lastResort returns the filter to try if f picks nothing, so that a doubt empties no name.
func (f *filter) lastResort() (next filter, exists bool) {
	next = *f
	next.doubted = true
	return next, !f.doubted
}

// HasPrefix reports whether the instance is tagged for a client's _<x>._<proto>.
func (i *Instance) HasPrefix(prefix string) bool {
	return slices.Contains(i.Tags(), prefix) || slices.Contains(i.Tags(), prefixService(prefix))
}

// prefixService returns the <x> of _<x>._<proto>, and "" for any other tag.
func prefixService(tag string) string {
	service, _, found := strings.Cut(tag, "._")
	if !found || !strings.HasPrefix(service, "_") {
		return ""
	}
	return service[1:]
}

func shortID(alloc string) string { return alloc[:min(len(alloc), shortAllocID)] }
