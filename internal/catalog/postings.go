package catalog

import (
	"hash/maphash"
	"iter"
	"slices"
	"strings"
)

// fewInstances are as quick to go through as to look up.
const fewInstances = 8

// fewScans of all instances cost about as much as to index them. A service that changes often seldom gets more.
const fewScans = 16

// postings is the inverted index of a large service, in order. Each has the hash of a
// term in its upper half, and the position of an instance with that term in the lower.
// A term is any text that a filter can ask for.
type postings []uint64

func firstPosting(term string) uint64 { return maphash.String(keySeed, term) << 32 }

func newPostings(instances []Instance) postings {
	const usualTerms = 8
	all := make(postings, 0, usualTerms*len(instances))
	for i := range instances {
		add := func(term string) { all = append(all, firstPosting(term)|uint64(i)) }
		instance := &instances[i]
		add(instance.Datacenter())
		add(instance.job())
		add(instance.Registration.Node)
		add(instance.Registration.Alloc)
		add(shortID(instance.Registration.Alloc))
		for _, tag := range instance.Tags() {
			if service := prefixService(tag); service != "" {
				add(service)
			}
			for more := true; more; _, tag, more = strings.Cut(tag, ".") {
				add(tag)
			}
		}
	}
	sortByUpperHalf(all)
	return slices.Clone(slices.Compact(all))
}

func (p postings) of(term string) postings {
	first := firstPosting(term)
	start, _ := slices.BinarySearch(p, first)
	count, _ := slices.BinarySearch(p[start:], first|(1<<32-1))
	return p[start : start+count]
}

// rarest returns the postings of the filter's rarest term, or false if there is no
// choice but to look at every instance.
func (s *service) rarest(f *filter) (rarest postings, narrowed bool) {
	if len(s.instances) <= fewInstances {
		return nil, false
	}
	for _, term := range [...]string{f.id, f.tag, prefixService(f.prefix), f.Node, f.Datacenter} {
		if term == "" {
			continue
		}
		if s.postings.Load() == nil {
			if s.derived.scans.Add(1) <= fewScans {
				return nil, false
			}
			s.postings.Store(new(newPostings(s.instances)))
		}
		if found := s.postings.Load().of(term); !narrowed || len(found) < len(rarest) {
			rarest, narrowed = found, true
		}
	}
	return rarest, narrowed
}

// candidates returns the instances that fall under the filter, and perhaps others, in order.
func (s *service) candidates(f *filter) iter.Seq[*Instance] {
	return func(yield func(*Instance) bool) { s.eachCandidate(f, yield) }
}

func (s *service) eachCandidate(f *filter, visit func(*Instance) bool) {
	rarest, narrowed := s.rarest(f)
	for _, posting := range rarest {
		if !visit(&s.instances[uint32(posting)]) {
			return
		}
	}
	for i := 0; !narrowed && i < len(s.instances); i++ {
		if !visit(&s.instances[i]) {
			return
		}
	}
}
