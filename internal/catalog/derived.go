package catalog

import (
	"hash/maphash"
	"sync/atomic"
)

const (
	// roomPerInstance is how many members the sets that derive from some data may have
	// for each of its instances.
	roomPerInstance = 8
	// setOverhead is the memory of an empty set and its node, in members.
	setOverhead = 5
	memberSize  = 50
)

// derivedSets remembers the sets that queries have computed from one build of a service
// or a job: by a filter, or by a merge with other data. It is a hash trie that takes no
// lock. A set goes as soon as any of its origins is retired, and all go when they have
// filled the room, so those in use are soon back.
type derivedSets struct {
	root atomic.Pointer[derivedNode]
	// id is random, and part of every key. It outlives rebuilds, so a merge finds its old node again.
	id        uint64
	pool      *derivedPool
	instances atomic.Int32
	used      atomic.Int32
	retired   atomic.Bool
}

// next returns the empty sets of the data's next build.
func (d *derivedSets) next() derivedSets { return derivedSets{id: d.id, pool: d.pool} }

type derivedNode struct {
	key      uint64
	set      atomic.Pointer[Set]
	children [4]atomic.Pointer[derivedNode]
	// filter is there if the set is large enough to be patched for the service's next build.
	filter atomic.Pointer[filter]
}

// lineage says how a set came about. Keys are random and 64 bits wide, so two sets that
// have the same key and origins are the same.
type lineage struct {
	key     uint64
	origins []*derivedSets
}

func (d *derivedSets) keyOf(f *filter) uint64 { return d.id + maphash.Comparable(keySeed, *f) }

// slot returns the link to a key's node, or the empty one where that belongs.
func (d *derivedSets) slot(key uint64) (*atomic.Pointer[derivedNode], *derivedNode) {
	link := &d.root
	for path := key; ; path >>= 2 {
		node := link.Load()
		if node == nil || node.key == key {
			return link, node
		}
		link = &node.children[path&3]
	}
}

// get returns nil if no set is remembered. One that is may have no members.
func (d *derivedSets) get(key uint64) *Set {
	if _, node := d.slot(key); node != nil {
		return node.set.Load()
	}
	return nil
}

// derive remembers and returns the set of some members, which may be none.
func (d *derivedSets) derive(key uint64, members []Member) *Set {
	set := newSet(members, false, lineage{key, []*derivedSets{d}})
	remember(key, set, len(members), len(members))
	return set
}

// remember puts a set with so many members of its own into all its origins. It takes
// the room of the largest. The pool has been charged before for all but the new members.
func remember(key uint64, set *Set, members, newMembers int) {
	largest := set.origins[0]
	for _, origin := range set.origins {
		if origin.instances.Load() > largest.instances.Load() {
			largest = origin
		}
	}
	largest.pool.charge(newMembers + len(set.origins))
	cost := int32(members + setOverhead)
	if largest.used.Add(cost) > roomPerInstance*largest.instances.Load() {
		largest.used.Store(cost)
		largest.root.Swap(nil).forgetMerges()
	}
	for _, origin := range set.origins {
		link, node := origin.slot(key)
		for ; node == nil; link, node = origin.slot(key) {
			link.CompareAndSwap(nil, &derivedNode{key: key})
		}
		node.set.Store(set)
	}
	for _, origin := range set.origins {
		// The reader of an old snapshot must not tie its data to what is current.
		if origin.retired.Load() {
			set.forgetMerge()
		}
	}
}

// retire says that the data has been replaced. Its own sets go with the last snapshot that has it.
func (d *derivedSets) retire() {
	d.retired.Store(true)
	d.root.Load().forgetMerges()
}

func (n *derivedNode) each(visit func(*derivedNode)) {
	if n == nil {
		return
	}
	visit(n)
	for i := range n.children {
		n.children[i].Load().each(visit)
	}
}

func (n *derivedNode) forgetMerges() {
	n.each(func(node *derivedNode) {
		if set := node.set.Load(); set != nil {
			set.forgetMerge()
		}
	})
}

// forgetMerge takes a set that has several origins out of them all.
func (s *Set) forgetMerge() {
	if len(s.origins) == 1 {
		return
	}
	for _, origin := range s.origins {
		if _, node := origin.slot(s.key); node != nil {
			node.set.CompareAndSwap(s, nil)
		}
	}
}
