package catalog

import (
	"cmp"
	"hash/maphash"
	"iter"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// fewInstances are as quick to go through as to look up.
const fewInstances = registry.FewInstances

// manyInstances are those of a large service. Each has memory of its own, and so stays
// where it is from build to build, in the postings and the sets too.
type manyInstances struct {
	instances chunked.List[*Instance]
	counts    Counts
	// postings is the inverted index: in the order of their terms, and then of the instances.
	postings chunked.List[posting]
}

// posting says that an instance has a term, which is any text that it is looked up by.
type posting struct {
	term uint32
	// leaves is for a patch.
	leaves   bool
	instance *Instance
}

func hashTerm(term string) uint32 { return uint32(maphash.String(keySeed, term)) }

// terms returns the hashes of an instance's terms, each once, in the memory of a buffer.
func (i *Instance) terms(buffer []uint32) []uint32 {
	terms := buffer[:0]
	add := func(texts ...string) {
		for _, text := range texts {
			if text != "" {
				terms = append(terms, hashTerm(text))
			}
		}
	}
	add(i.Datacenter(), i.job(), i.Registration.Node, shortID(i.Registration.Alloc), i.Target)
	for _, tag := range i.Tags() {
		add(prefixService(tag))
		for more := true; more; _, tag, more = strings.Cut(tag, ".") {
			add(tag)
		}
	}
	slices.Sort(terms)
	return slices.Compact(terms)
}

func newPostings(list chunked.List[*Instance]) chunked.List[posting] {
	const usualTerms = 7
	var terms []uint32
	// Each has a term in its upper half, and the index of an instance in the lower.
	instances, all := list.Slice(), make([]uint64, 0, usualTerms*list.Len())
	for i, instance := range instances {
		memory.Pace()
		terms = instance.terms(terms)
		for _, term := range terms {
			all = append(all, uint64(term)<<32|uint64(i))
		}
	}
	sortByUpperHalf(all)
	return chunked.Generate(len(all), func(i int) posting { return posting{term: uint32(all[i] >> 32), instance: instances[uint32(all[i])]} })
}

func (c *change) patchedPostings() chunked.List[posting] {
	var (
		changes []posting
		terms   []uint32
	)
	for i, instance := range slices.Concat(c.left, c.came) {
		terms = instance.terms(terms)
		for _, term := range terms {
			changes = append(changes, posting{term, i < len(c.left), instance})
		}
	}
	inOrder := func(a, b posting) int {
		if a.term != b.term {
			return cmp.Compare(a.term, b.term)
		}
		return compareIDs(a.instance, b.instance)
	}
	return c.old.many.postings.Patch(changes, inOrder, func(held, changes []posting) []posting {
		for _, change := range changes {
			if change.leaves {
				held = slices.DeleteFunc(held, func(p posting) bool { return p.instance == change.instance })
			} else {
				held = append(held, change)
			}
		}
		return held
	})
}

func (m *manyInstances) postingsOf(term string) span {
	hash := hashTerm(term)
	from, to := m.postings.Span(func(p posting) int { return cmp.Compare(p.term, hash) })
	return span{from, to}
}

// rarest returns the postings of the filter's rarest term, or false if there is no
// choice but to look at every instance.
func (s *service) rarest(f *filter) (rarest span, narrowed bool) {
	if s.many == nil {
		return span{}, false
	}
	id := f.id
	if f.group == names.ByAlloc {
		id = shortID(id)
	}
	for _, term := range [...]string{id, f.tag, prefixService(f.prefix), f.Node, f.Datacenter} {
		if term == "" {
			continue
		}
		if found := s.many.postingsOf(term); !narrowed || found.to-found.from < rarest.to-rarest.from {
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
	if !narrowed {
		s.all(visit)
		return
	}
	for _, p := range s.many.postings.Range(rarest.from, rarest.to) {
		if !visit(p.instance) {
			return
		}
	}
}

// hasCandidate reports whether any candidate passes a test.
func (s *service) hasCandidate(f *filter, passes func(*Instance) bool) (found bool) {
	s.eachCandidate(f, func(instance *Instance) bool {
		found = passes(instance)
		return !found
	})
	return found
}

// spansOf returns, in order, where the instances are that have one of the IDs or whose node has, and perhaps others.
func (s *service) spansOf(ids []string) (spans []span) {
	if s.many == nil {
		return s.everything()
	}
	own := slices.Clone(ids)
	for _, node := range ids {
		for instance := range s.candidates(&filter{Place: Place{Node: node}}) {
			own = append(own, instance.Registration.ID)
		}
	}
	slices.Sort(own)
	own = slices.Compact(own)
	start := 0
	for _, source := range s.sources() {
		for _, id := range own {
			from, to := source.Registrations.Span(id)
			spans = append(spans, span{start + from, start + to})
		}
		start += source.Registrations.Len()
	}
	return spans
}

func (s *service) everything() []span { return []span{{0, s.countInstances()}} }
