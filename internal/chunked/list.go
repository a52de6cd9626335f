// Package chunked is an immutable list whose versions share all that an edit did not touch.
// An edit copies the chunks that it falls into and the table of chunks, and a comparison
// passes over the chunks that two versions share.
package chunked

import (
	"iter"
	"sort"
)

// Only the last chunk of a list may have fewer than minChunk items.
const minChunk, maxChunk = 64, 256

// List is a sequence that is never modified. The zero value is empty.
type List[T any] struct {
	// flat has the items if they fit into one chunk, so a short list costs what a slice does.
	flat   []T
	chunks *[]chunk[T]
}

type chunk[T any] struct {
	items []T
	// end and upTo are the number and the weight of the items up to and including these.
	end, upTo int
}

func (c chunk[T]) start() int { return c.end - len(c.items) }

// Of returns a list of the items, which it takes over.
func Of[T any](items []T) List[T] {
	if len(items) <= maxChunk {
		return List[T]{flat: items}
	}
	return Generate(len(items), func(i int) T { return items[i] })
}

// Generate returns a list of so many items, which it asks for in order.
func Generate[T any](length int, item func(i int) T) List[T] {
	var b builder[T]
	b.generate(length, func(items []T, start int) {
		for i := range items {
			items[i] = item(start + i)
		}
	})
	return b.list()
}

// Len returns the number of items.
func (l List[T]) Len() int {
	if l.chunks == nil {
		return len(l.flat)
	}
	return (*l.chunks)[len(*l.chunks)-1].end
}

// At returns the item at an index.
func (l List[T]) At(i int) T {
	if l.chunks == nil {
		return l.flat[i]
	}
	return l.from(i)[0]
}

// from returns the items from an index to the end of their chunk, which are none at the end of the list.
func (l List[T]) from(i int) []T {
	if l.chunks == nil {
		return l.flat[i:]
	}
	c := (*l.chunks)[l.chunkAt(i)]
	return c.items[i-c.start():]
}

// chunkAt takes the end of the list to be in the last chunk.
func (l List[T]) chunkAt(i int) int {
	chunks := *l.chunks
	return sort.Search(len(chunks)-1, func(c int) bool { return chunks[c].end > i })
}

// All yields the items in order.
func (l List[T]) All(yield func(T) bool) {
	for _, item := range l.Range(0, l.Len()) {
		if !yield(item) {
			return
		}
	}
}

// Range yields the indexes from one up to another, with their items.
func (l List[T]) Range(from, to int) iter.Seq2[int, T] {
	return func(yield func(int, T) bool) {
		var rest []T
		for i := from; i < to; i, rest = i+1, rest[1:] {
			if len(rest) == 0 {
				rest = l.from(i)
			}
			if !yield(i, rest[0]) {
				return
			}
		}
	}
}

// Slice returns a copy of the items.
func (l List[T]) Slice() []T { return l.AppendTo(make([]T, 0, l.Len())) }

// AppendTo appends the items to a slice.
func (l List[T]) AppendTo(slice []T) []T {
	if l.chunks == nil {
		return append(slice, l.flat...)
	}
	for _, c := range *l.chunks {
		slice = append(slice, c.items...)
	}
	return slice
}

// Search is sort.Search over the items.
func (l List[T]) Search(reached func(T) bool) int {
	items, start := l.flat, 0
	if l.chunks != nil {
		chunks := *l.chunks
		c := chunks[sort.Search(len(chunks)-1, func(c int) bool { return reached(chunks[c].items[len(chunks[c].items)-1]) })]
		items, start = c.items, c.start()
	}
	return start + sort.Search(len(items), func(i int) bool { return reached(items[i]) })
}

// Span returns the range of the items for which compare gives 0. The list must be in that order.
func (l List[T]) Span(compare func(T) int) (from, to int) {
	return l.Search(func(item T) bool { return compare(item) >= 0 }), l.Search(func(item T) bool { return compare(item) > 0 })
}
