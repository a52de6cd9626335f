package chunked

import "iter"

// Difference is an item that only one of two lists has, or two that have the same place in their order.
type Difference[T comparable] struct {
	// Was is of the earlier list and Is of the later. One of them may be missing, and is then the zero value.
	Was, Is T
	// WasAt and IsAt are their indexes, or where they would be. WasEnd and IsEnd are those of what follows.
	WasAt, WasEnd, IsAt, IsEnd int
}

// Diff yields, in order, where two lists do not have the same item. Those are more than
// need be unless both lists are sorted by compare.
func Diff[T comparable](earlier, later List[T], compare func(a, b T) int) iter.Seq[Difference[T]] {
	return func(yield func(Difference[T]) bool) { diff(earlier, later, compare, yield) }
}

func diff[T comparable](earlier, later List[T], compare func(a, b T) int, yield func(Difference[T]) bool) {
	was, is := cursor[T]{list: earlier, rest: earlier.from(0)}, cursor[T]{list: later, rest: later.from(0)}
	for len(was.rest)+len(is.rest) > 0 {
		order := len(is.rest) - len(was.rest) // If one list has ended, the other comes first.
		if len(was.rest) > 0 && len(is.rest) > 0 {
			if same := sameStart(was.rest, is.rest); same > 0 {
				was.take(same)
				is.take(same)
				continue
			}
			order = compare(was.rest[0], is.rest[0])
		}
		d := Difference[T]{WasAt: was.at, IsAt: is.at}
		if order <= 0 {
			d.Was = was.take(1)
		}
		if order >= 0 {
			d.Is = is.take(1)
		}
		if d.WasEnd, d.IsEnd = was.at, is.at; !yield(d) {
			return
		}
	}
}

// sameStart returns for how many items two slices agree. Neither is empty.
func sameStart[T comparable](a, b []T) (same int) {
	most := min(len(a), len(b))
	if &a[0] == &b[0] {
		return most
	}
	for same < most && a[same] == b[same] {
		same++
	}
	return same
}

type cursor[T comparable] struct {
	list List[T]
	at   int
	// rest is what is left of the chunk.
	rest []T
}

// take passes some items of the chunk, and returns the first.
func (c *cursor[T]) take(count int) T {
	first := c.rest[0]
	if c.at, c.rest = c.at+count, c.rest[count:]; len(c.rest) == 0 {
		c.rest = c.list.from(c.at)
	}
	return first
}

// Unshared returns how many items are in chunks that another version does not have.
func (l List[T]) Unshared(other List[T]) (items int) {
	shared := map[*T]bool{}
	for i := 0; i < other.Len(); i += len(other.from(i)) {
		shared[&other.from(i)[0]] = true
	}
	for i := 0; i < l.Len(); i += len(l.from(i)) {
		if chunk := l.from(i); !shared[&chunk[0]] {
			items += len(chunk)
		}
	}
	return items
}
