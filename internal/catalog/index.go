package catalog

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// indexes are copy-on-write B-trees: a clone is free, and a change copies one path.
type indexes struct {
	// services is keyed by hash, so that a query compares no text on its way down.
	services *btree.Map[uint64, []*service]
	// namesakes holds the keys of all services.
	namesakes *btree.BTreeG[*registry.Key]
	groups    *btree.BTreeG[groupEntry]
	// jobs has those with several services, by the hash of their group.
	jobs        *btree.Map[uint64, *job]
	endpoints   *btree.BTreeG[endpointEntry]
	departed    *btree.BTreeG[departure]
	maxDeparted int
	// facets tell which ancestors exist, without a scan. They count the services that have each, by its hash.
	facets *btree.Map[uint64, int]
	// indexedNodes are those that have facets. Those of all nodes would outnumber the instances.
	indexedNodes []string
	// seenFacets is the writer's scratch space. A new map for each service would be most of a start's garbage.
	seenFacets map[facet]uint8
	// stale holds the services that are stale on their own, oldest first.
	stale *btree.BTreeG[*service]
}

type endpointEntry struct {
	endpoint netip.AddrPort
	service  *registry.Key
}

// departure is when an endpoint last lost a registration.
type departure struct {
	endpoint  netip.AddrPort
	at        time.Time
	taggedTTL int16
}

// departureSize includes its part of a tree's node.
const departureSize = 96

// lingers reports whether a client may still hold an SRV record that points at the endpoint.
func (d departure) lingers(ttl uint32) bool {
	return time.Since(d.at) < time.Duration(2*max(int(ttl), int(d.taggedTTL)))*time.Second
}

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

func newIndexes() indexes {
	return indexes{
		services:  btree.NewMap[uint64, []*service](degree),
		namesakes: newNamesakes(),
		groups: newTree(func(a, b groupEntry) int {
			if a.hash != b.hash {
				return cmp.Compare(a.hash, b.hash)
			}
			return compareKeys(a.service, b.service)
		}),
		jobs: btree.NewMap[uint64, *job](degree),
		endpoints: newTree(func(a, b endpointEntry) int {
			if a.endpoint != b.endpoint {
				return a.endpoint.Compare(b.endpoint)
			}
			return compareKeys(a.service, b.service)
		}),
		departed:   newTree(func(a, b departure) int { return a.endpoint.Compare(b.endpoint) }),
		facets:     btree.NewMap[uint64, int](degree),
		seenFacets: map[facet]uint8{},
		stale: newTree(func(a, b *service) int {
			return cmp.Or(a.staleSince().Compare(b.staleSince()), compareKeys(a.key, b.key))
		}),
	}
}

// degree keeps the nodes that a change copies small.
const degree = 16

func newTree[T any](compare func(a, b T) int) *btree.BTreeG[T] {
	return btree.NewBTreeGOptions(func(a, b T) bool { return compare(a, b) < 0 }, btree.Options{Degree: degree, NoLocks: true})
}

// firstKey sorts before that of any service.
var firstKey = &registry.Key{}

func compareKeys(a, b *registry.Key) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Service, b.Service))
}

func (x *indexes) clone() indexes {
	clone := *x
	clone.services, clone.groups, clone.jobs = x.services.Copy(), x.groups.Copy(), x.jobs.Copy()
	clone.endpoints, clone.departed = x.endpoints.Copy(), x.departed.Copy()
	clone.facets, clone.stale, clone.namesakes = x.facets.Copy(), x.stale.Copy(), x.namesakes.Copy()
	return clone
}

var keySeed = maphash.MakeSeed()

// service takes a key in lower case, and returns nil if there is no such service.
func (x *indexes) service(key registry.Key) *service {
	bucket, _ := x.services.Get(maphash.Comparable(keySeed, key))
	for _, candidate := range bucket {
		if *candidate.key == key {
			return candidate
		}
	}
	return nil
}

func (x *indexes) allServices(yield func(*service) bool) {
	x.services.Scan(func(_ uint64, bucket []*service) bool {
		return !slices.ContainsFunc(bucket, func(s *service) bool { return !yield(s) })
	})
}

func (x *indexes) hasFacet(f facet) bool {
	_, found := x.facets.Get(f.hash())
	return found
}

// replace swaps a service for its new build, and returns the derived sets that this
// outdates. Either may have no sources. Their entries must have been through reindex.
func (x *indexes) replace(old, built *service) (outdated []*derivedSets) {
	hash := maphash.Comparable(keySeed, *built.key)
	bucket, _ := x.services.Get(hash)
	bucket = slices.DeleteFunc(slices.Clone(bucket), func(other *service) bool { return other == old })
	if len(built.sources) > 0 {
		bucket = append(bucket, built)
	}
	if len(bucket) > 0 {
		x.services.Set(hash, bucket)
	} else {
		x.services.Delete(hash)
	}
	if exists := len(built.sources) > 0; exists != (len(old.sources) > 0) {
		setOrDelete(x.namesakes, built.key, exists)
	}
	x.stale.Delete(old)
	if len(built.sources) > 0 && built.stale {
		x.stale.Set(built)
	}
	x.countFacets(old.facets(x.indexedNodes), built.facets(x.indexedNodes))

	if len(old.sources) > 0 {
		outdated = append(outdated, &old.derived)
	}
	for hash := range union(old.jobs, built.jobs) {
		if known := x.renewJob(hash, built.derived.pool); known != nil {
			outdated = append(outdated, &known.derived)
		}
	}
	return outdated
}

// reindex updates the entries that depend on the registrations alone, by their difference.
func (x *indexes) reindex(old, built *service) {
	left, came := old.notIn(built), built.notIn(old)
	came.groups(func(entry groupEntry) { x.groups.Set(entry) })
	came.endpoints(func(entry endpointEntry) { x.endpoints.Set(entry) })
	for entry := range subtract(left.groups, built.groups) {
		x.groups.Delete(entry)
	}
	leaving := departure{at: time.Now(), taggedTTL: old.longestTaggedTTL()}
	for entry := range subtract(left.endpoints, built.endpoints) {
		x.endpoints.Delete(entry)
		if x.departed.Len() < x.maxDeparted {
			leaving.endpoint = entry.endpoint
			x.departed.Set(leaving)
		}
	}
}

// usualFacets is the most that seenFacets keeps room for, since every use goes through all of that.
const usualFacets = 100

func (x *indexes) countFacets(before, after func(add func(facet))) {
	for f, step := range difference(x.seenFacets, before, after) {
		hash := f.hash()
		if services, _ := x.facets.Get(hash); services+step > 0 {
			x.facets.Set(hash, services+step)
		} else {
			x.facets.Delete(hash)
		}
	}
	if len(x.seenFacets) > usualFacets {
		x.seenFacets = map[facet]uint8{}
	}
	clear(x.seenFacets)
}

// indexNode gives a node facets from now on.
func (x *indexes) indexNode(node string) {
	before := x.indexedNodes
	x.indexedNodes = append(slices.Clip(before), node)
	for s := range x.allServices {
		x.countFacets(s.facets(before), s.facets(x.indexedNodes))
	}
}

func setOrDelete[T any](tree *btree.BTreeG[T], item T, set bool) {
	if set {
		tree.Set(item)
	} else {
		tree.Delete(item)
	}
}
