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
	services  *btree.Map[uint64, []*service]
	groups    *btree.BTreeG[groupEntry]
	endpoints *btree.BTreeG[endpointEntry]
	departed  *btree.BTreeG[departure]
	// facets tell which ancestors exist, without a scan.
	facets *btree.BTreeG[facetCount]
	// stale holds the services that are stale on their own, oldest first.
	stale *btree.BTreeG[*service]
}

// groupEntry says that a job, or an allocation by its short ID, has instances in a service.
type groupEntry struct {
	group                  names.Group
	namespace, id, service string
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

// lingers reports whether a client may still hold an SRV record that points at the endpoint.
func (d departure) lingers(ttl uint32) bool {
	return time.Since(d.at) < time.Duration(2*max(int(ttl), int(d.taggedTTL)))*time.Second
}

// facet is a selector that names no service, job or allocation. An empty field is any.
type facet struct {
	group                      names.Group
	namespace, datacenter, tag string
}

type facetCount struct {
	facet
	services int
}

// unreadFacet is that of a service whose instances are not known. No selector has it.
func unreadFacet(namespace string) facet {
	return facet{group: names.ByAlloc, namespace: namespace, tag: "unread"}
}

func newIndexes() indexes {
	return indexes{
		services: btree.NewMap[uint64, []*service](degree),
		groups: newTree(func(a, b groupEntry) int {
			return cmp.Or(cmp.Compare(a.group, b.group), slices.Compare([]string{a.id, a.namespace, a.service}, []string{b.id, b.namespace, b.service}))
		}),
		endpoints: newTree(func(a, b endpointEntry) int {
			if a.endpoint != b.endpoint {
				return a.endpoint.Compare(b.endpoint)
			}
			return compareKeys(a.service, b.service)
		}),
		departed: newTree(func(a, b departure) int { return a.endpoint.Compare(b.endpoint) }),
		facets: newTree(func(a, b facetCount) int {
			return cmp.Or(cmp.Compare(a.group, b.group), slices.Compare([]string{a.namespace, a.datacenter, a.tag}, []string{b.namespace, b.datacenter, b.tag}))
		}),
		stale: newTree(func(a, b *service) int { return cmp.Or(a.staleSince.Compare(b.staleSince), compareKeys(a.key, b.key)) }),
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
	return indexes{x.services.Copy(), x.groups.Copy(), x.endpoints.Copy(), x.departed.Copy(), x.facets.Copy(), x.stale.Copy()}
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

// replace swaps a service for its new build, at the cost of the difference. Either may have no sources.
func (x *indexes) replace(old, built *service) {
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
	x.stale.Delete(old)
	if len(built.sources) > 0 && !built.staleSince.IsZero() {
		x.stale.Set(built)
	}

	for entry, step := range difference(old.groups, built.groups) {
		setOrDelete(x.groups, entry, step > 0)
	}
	leaving := departure{at: time.Now(), taggedTTL: old.longestTaggedTTL()}
	for entry, step := range difference(old.endpoints, built.endpoints) {
		setOrDelete(x.endpoints, entry, step > 0)
		if step < 0 {
			leaving.endpoint = entry.endpoint
			x.departed.Set(leaving)
		}
	}
	for f, step := range difference(old.facets, built.facets) {
		count, _ := x.facets.Get(facetCount{facet: f})
		setOrDelete(x.facets, facetCount{f, count.services + step}, count.services+step > 0)
	}
}

func setOrDelete[T any](tree *btree.BTreeG[T], item T, set bool) {
	if set {
		tree.Set(item)
	} else {
		tree.Delete(item)
	}
}
