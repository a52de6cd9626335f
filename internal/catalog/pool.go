package catalog

import (
	"math/rand/v2"
	"sync/atomic"
)

// derivedPool bounds the sets that queries have made in all of a store. It takes no lock, and so
// does not know which sets are in use, or still there. It forgets them all when as much has been
// made as fits, and those in use are soon back.
type derivedPool struct {
	current *atomic.Pointer[Snapshot]
	limit   int64
	made    atomic.Int64
	// emptyings tells a writer that the sets it has carried over are no longer counted.
	emptyings atomic.Uint64
}

func (p *derivedPool) newSets() derivedSets { return derivedSets{id: rand.Uint64(), pool: p} }

// charge counts a set with so many members, before it is remembered.
func (p *derivedPool) charge(members int) {
	bytes := int64(members+setOverhead) * memberSize
	if made := p.made.Add(bytes); made > p.limit && p.made.CompareAndSwap(made, bytes) {
		p.emptyings.Add(1)
		p.current.Load().forgetDerived()
	}
}

func (x *indexes) forgetDerived() {
	for s := range x.allServices {
		if s.derived.forget(); s.many == nil {
			s.served.Store(nil)
		}
	}
	for _, known := range x.jobs.Scan {
		known.derived.forget()
	}
}

func (d *derivedSets) forget() {
	d.used.Store(0)
	d.root.Swap(nil).forgetMerges()
}
