package catalog

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// facet is a selector that names no service, job or allocation. An empty field is any.
type facet struct {
	group          names.Group
	namespace, tag string
	place          Place
}

func (f facet) hash() uint64 { return maphash.Comparable(keySeed, f) }

// unreadFacet is that of a service whose instances are not known. No selector has it.
func unreadFacet(namespace string) facet {
	return facet{group: names.ByAlloc, namespace: namespace, tag: "unread"}
}

func (x *indexes) hasFacet(f facet) bool {
	_, found := x.facets.Get(f.hash())
	return found
}

// facetSteps gathers what a change adds to the count of each facet, by its hash.
type facetSteps map[uint64]int

// add counts a facet in its namespace and in any.
func (steps facetSteps) add(f facet, step int) {
	steps[f.hash()] += step
	f.namespace = ""
	steps[f.hash()] += step
}

func (steps facetSteps) addUnread(s *service, step int) {
	if s.unread {
		// It has instances, and denying its ancestors would deny them.
		for _, f := range [...]facet{{group: names.ByService}, {group: names.ByAlloc}, unreadFacet("")} {
			f.namespace = s.key.Namespace
			steps.add(f, step)
		}
	}
}

// addInstance counts an instance's facets on its node, or on any for "".
func (steps facetSteps) addInstance(namespace, node string, instance *Instance, step int) {
	add := func(group names.Group, tag string) {
		steps.add(facet{group, namespace, tag, Place{Node: node}}, step)
		steps.add(facet{group, namespace, tag, Place{instance.Datacenter(), node}}, step)
	}
	add(names.ByAlloc, "")
	if instance.State != Served && !instance.Doubted {
		return
	}
	add(names.ByService, "")
	if instance.job() != "" {
		add(names.ByJob, "")
	}
	for _, tag := range instance.Tags() {
		// Only a tag of one label is ever asked for.
		if !strings.Contains(tag, ".") {
			add(names.ByService, tag)
		}
	}
}

// usualFacets is the most that the steps keep room for, since every use goes through all of that.
const usualFacets = 100

func (x *indexes) applyFacetSteps() {
	for hash, step := range x.facetSteps {
		switch count, _ := x.facets.Get(hash); {
		case step == 0:
		case count+step > 0:
			x.facets.Set(hash, count+step)
		default:
			x.facets.Delete(hash)
		}
	}
	if len(x.facetSteps) > usualFacets {
		x.facetSteps = facetSteps{}
	}
	clear(x.facetSteps)
}

// indexNode gives a node facets from now on.
func (x *indexes) indexNode(node string) {
	x.indexedNodes = append(slices.Clip(x.indexedNodes), node)
	for s := range x.allServices {
		for instance := range s.candidates(&filter{Place: Place{Node: node}}) {
			if instance.State != Skipped && instance.Registration.Node == node {
				x.facetSteps.addInstance(s.key.Namespace, node, instance, 1)
			}
		}
	}
	x.applyFacetSteps()
}
