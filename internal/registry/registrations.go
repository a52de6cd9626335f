package registry

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/chunked"
)

// FewInstances is the most that a small service has. Such a service is kept in flat arrays, which
// a change copies whole. A larger one is kept in chunks, and a change shares those that it does not touch.
const FewInstances = 8

// Registrations are those of one service, in the order of their IDs. Several may have one ID,
// since long ones are cut short. Neither the list nor a registration in it is ever modified.
type Registrations struct {
	few  []Registration
	many *manyRegistrations
}

type manyRegistrations struct {
	// Each has memory of its own, so a pointer to one keeps no other alive.
	list chunked.List[*Registration]
	size int
}

// RegistrationsOf sorts a copy of the list.
func RegistrationsOf(list ...Registration) Registrations { return Registrations{}.Replace(list) }

// Len returns their number.
func (r Registrations) Len() int {
	if r.many != nil {
		return r.many.list.Len()
	}
	return len(r.few)
}

// At returns the one at an index.
func (r Registrations) At(i int) *Registration {
	if r.many != nil {
		return r.many.list.At(i)
	}
	return &r.few[i]
}

// All yields them in order.
func (r Registrations) All(yield func(*Registration) bool) {
	if r.many != nil {
		r.many.list.All(yield)
	}
	for i := range r.few {
		if !yield(&r.few[i]) {
			return
		}
	}
}

// Slice returns a copy.
func (r Registrations) Slice() []Registration {
	list := make([]Registration, 0, r.Len())
	for registration := range r.All {
		list = append(list, *registration)
	}
	return list
}

// Span returns the range of those that have an ID.
func (r Registrations) Span(id string) (from, to int) {
	return r.pointers().Span(func(held *Registration) int { return strings.Compare(held.ID, id) })
}

// Diff yields where an earlier list has other pointers. What those point at may be Equal.
func (r Registrations) Diff(earlier Registrations) iter.Seq[chunked.Difference[*Registration]] {
	return func(yield func(chunked.Difference[*Registration]) bool) { r.diff(earlier, yield) }
}

func (r Registrations) diff(earlier Registrations, yield func(chunked.Difference[*Registration]) bool) {
	chunked.Diff(earlier.pointers(), r.pointers(), compareIDs)(yield)
}

// ChangesSince yields each registration that has left, come or been altered, as it was and as it is. One may be nil.
func (r Registrations) ChangesSince(earlier Registrations) iter.Seq2[*Registration, *Registration] {
	return func(yield func(was, is *Registration) bool) {
		for d := range r.Diff(earlier) {
			if !saysTheSame(d) && !yield(d.Was, d.Is) {
				return
			}
		}
	}
}

// PatchSince yields what Patch needs to make r of an earlier list: each registration to set with its ID, and each ID to remove with nil.
func (r Registrations) PatchSince(earlier Registrations) iter.Seq2[string, *Registration] {
	return func(yield func(string, *Registration) bool) { r.patchSince(earlier, yield) }
}

func (r Registrations) patchSince(earlier Registrations, yield func(string, *Registration) bool) {
	if earlier.Len() == 0 { // As for each service of a snapshot, which should allocate nothing.
		r.All(func(set *Registration) bool { return yield(set.ID, set) })
		return
	}
	var last *Registration
	for was, is := range r.ChangesSince(earlier) {
		changed := cmp.Or(was, is)
		if last != nil && last.ID == changed.ID {
			continue
		}
		last = changed
		from, to := r.Span(changed.ID)
		if from == to && !yield(changed.ID, nil) {
			return
		}
		for i := from; i < to; i++ {
			if !yield(changed.ID, r.At(i)) {
				return
			}
		}
	}
}

// Equal reports whether both say the same.
func (r Registrations) Equal(other Registrations) bool {
	if r.Len() != other.Len() {
		return false
	}
	for range r.ChangesSince(other) {
		return false
	}
	return true
}

// Replace returns a sorted copy of the list, which shares with r what they have in common.
func (r Registrations) Replace(list []Registration) Registrations {
	if !slices.IsSortedFunc(list, byID) {
		list = slices.SortedStableFunc(slices.Values(list), byID)
	}
	switch {
	case len(list) == 0:
		return Registrations{}
	case len(list) <= FewInstances:
		return Registrations{few: slices.Clone(list)}
	}
	var edits chunked.Edits[*Registration]
	for d := range chunked.Diff(r.pointers(), pointersTo(list), compareIDs) {
		switch {
		case d.Is == nil:
			edits.Put(d.WasAt, d.WasEnd)
		case !saysTheSame(d):
			edits.Put(d.WasAt, d.WasEnd, new(*d.Is))
		}
	}
	return r.Splice(edits)
}

// Patch returns r without the IDs in removed, and with set in place of all that have its IDs. It sorts set.
func (r Registrations) Patch(set []Registration, removed []string) Registrations {
	if r.Len() == 0 {
		return r.Replace(set)
	}
	slices.SortStableFunc(set, byID)
	ids := slices.Clone(removed)
	for i := range set {
		ids = append(ids, set[i].ID)
	}
	slices.Sort(ids)
	var edits chunked.Edits[*Registration]
	for _, id := range slices.Compact(ids) {
		from, to := r.Span(id)
		for edits.Put(from, to); len(set) > 0 && set[0].ID == id; set = set[1:] {
			edits.Put(to, to, new(set[0]))
		}
	}
	return r.Splice(edits)
}

// Splice returns r with some edits, which must keep the order.
func (r Registrations) Splice(edits chunked.Edits[*Registration]) Registrations {
	if len(edits) == 0 {
		return r
	}
	edited := Registrations{many: &manyRegistrations{list: r.pointers().Splice(edits)}}
	if edited.Len() <= FewInstances {
		return RegistrationsOf(edited.Slice()...)
	}
	edited.many.size = edited.sizeGiven(r)
	return edited
}

func (r Registrations) pointers() chunked.List[*Registration] {
	if r.many != nil {
		return r.many.list
	}
	return pointersTo(r.few)
}

func pointersTo(list []Registration) chunked.List[*Registration] {
	pointers := make([]*Registration, len(list))
	for i := range list {
		pointers[i] = &list[i]
	}
	return chunked.Of(pointers)
}

func compareIDs(a, b *Registration) int { return strings.Compare(a.ID, b.ID) }

func byID(a, b Registration) int { return compareIDs(&a, &b) }

func saysTheSame(d chunked.Difference[*Registration]) bool {
	return d.Was != nil && d.Is != nil && d.Was.Equal(*d.Is)
}
