package catalog

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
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
	// facets tell which ancestors exist, without a scan. They count the instances that have each, by its hash.
	facets *btree.Map[uint64, int]
	// indexedNodes are those that have facets. Those of all nodes would outnumber the instances.
	indexedNodes []string
	// stale holds the services that are stale on their own, oldest first.
	stale *btree.BTreeG[*service]

	// The rest is the writer's alone. The repeats count the instances of an entry beyond its first.
	repeatedAllocs    map[groupEntry]int
	repeatedEndpoints map[endpointEntry]int
	// facetSteps is scratch space. A new map for each service would be most of a start's garbage.
	facetSteps facetSteps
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
		departed: newTree(func(a, b departure) int { return a.endpoint.Compare(b.endpoint) }),
		facets:   btree.NewMap[uint64, int](degree),
		stale: newTree(func(a, b *service) int {
			return cmp.Or(a.staleSince().Compare(b.staleSince()), compareKeys(a.key, b.key))
		}),
		repeatedAllocs: map[groupEntry]int{}, repeatedEndpoints: map[endpointEntry]int{}, facetSteps: facetSteps{},
	}
}

// degree keeps the nodes that a change copies small. With 16, a node that fills up would double in size for its last item.
const degree = 18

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

// apply swaps a service for its new build, either of which may not exist. It appends the derived sets that this outdates.
func (x *indexes) apply(c change, outdated []*derivedSets) []*derivedSets {
	old, built := c.old, c.built
	hash := maphash.Comparable(keySeed, *built.key)
	bucket, _ := x.services.Get(hash)
	bucket = slices.DeleteFunc(slices.Clone(bucket), func(other *service) bool { return other == old })
	if built.exists() {
		bucket = append(bucket, built)
	}
	if len(bucket) > 0 {
		x.services.Set(hash, bucket)
	} else {
		x.services.Delete(hash)
	}
	if built.exists() != old.exists() {
		setOrDelete(x.namesakes, built.key, built.exists())
	}
	x.stale.Delete(old)
	if built.stale {
		x.stale.Set(built)
	}
	x.countInstances(c)
	if old.exists() {
		outdated = append(outdated, &old.derived)
	}
	return x.renewJobs(c, outdated)
}

// countInstances takes those that came first, so that an endpoint which stays does not depart.
func (x *indexes) countInstances(c change) {
	for _, instance := range c.came {
		memory.Pace()
		x.countInstance(c.built.key, instance, 1)
	}
	leaving := departure{at: time.Now()}
	for _, instance := range c.left {
		leaving.taggedTTL = max(leaving.taggedTTL, instance.ttl)
	}
	for _, instance := range c.left {
		memory.Pace()
		if x.countInstance(c.old.key, instance, -1) && x.departed.Len() < x.maxDeparted {
			leaving.endpoint = instance.endpoint()
			x.departed.Set(leaving)
		}
	}
	x.facetSteps.addUnread(c.old, -1)
	x.facetSteps.addUnread(c.built, 1)
	x.applyFacetSteps()
}

// countInstance adds an instance to the indexes, or with -1 takes it out. It reports whether the service has lost its endpoint.
func (x *indexes) countInstance(key *registry.Key, instance *Instance, step int) bool {
	if instance.State == Skipped {
		return false
	}
	x.facetSteps.addInstance(key.Namespace, "", instance, step)
	if node := instance.Registration.Node; slices.Contains(x.indexedNodes, node) {
		x.facetSteps.addInstance(key.Namespace, node, instance, step)
	}
	count(x.groups, x.repeatedAllocs, groupEntry{groupHash(names.ByAlloc, key.Namespace, instance.Registration.Alloc), key}, step)
	return instance.Host == nil && !instance.Unreachable && count(x.endpoints, x.repeatedEndpoints, endpointEntry{instance.endpoint(), key}, step)
}

// count keeps an entry in a tree until it has been taken out as often as it was put in, and then returns true.
func count[T comparable](tree *btree.BTreeG[T], repeats map[T]int, entry T, step int) (deleted bool) {
	switch {
	case step > 0:
		if _, repeated := tree.Set(entry); repeated {
			repeats[entry]++
		}
	case repeats[entry] > 1:
		repeats[entry]--
	case repeats[entry] == 1:
		delete(repeats, entry)
	default:
		_, deleted = tree.Delete(entry)
	}
	return deleted
}

func setOrDelete[T any](tree *btree.BTreeG[T], item T, set bool) {
	if set {
		tree.Set(item)
	} else {
		tree.Delete(item)
	}
}
