package chunked

import "slices"

// Edits are changes to a list, from its start to its end.
type Edits[T any] []edit[T]

type edit[T any] struct {
	from, to int
	items    []T
}

// Put adds an edit that puts some items in place of those from one index up to another.
func (e *Edits[T]) Put(from, to int, items ...T) {
	if len(*e) == 0 || (*e)[len(*e)-1].to != from {
		*e = append(*e, edit[T]{from: from})
	}
	last := &(*e)[len(*e)-1]
	last.to, last.items = to, append(last.items, items...)
}

// Splice returns the list with the edits.
func (l List[T]) Splice(edits Edits[T]) List[T] {
	if len(edits) == 0 {
		return l
	}
	var b builder[T]
	kept := 0
	for _, edit := range edits {
		b.keep(l, kept, edit.from)
		b.addLoose(edit.items)
		kept = edit.to
	}
	b.keep(l, kept, l.Len())
	return b.list()
}

// Patch changes a sorted list. For each run of changes that compare equal, it puts what combine
// returns in place of the items that are equal to those. It sorts the changes, and combine may modify both slices.
func (l List[T]) Patch(changes []T, compare func(a, b T) int, combine func(held, changes []T) []T) List[T] {
	slices.SortStableFunc(changes, compare)
	var edits Edits[T]
	for len(changes) > 0 {
		equal := 1
		for equal < len(changes) && compare(changes[0], changes[equal]) == 0 {
			equal++
		}
		var held []T
		from, to := l.Span(func(item T) int { return compare(item, changes[0]) })
		for _, item := range l.Range(from, to) {
			held = append(held, item)
		}
		edits.Put(from, to, combine(held, changes[:equal:equal])...)
		changes = changes[equal:]
	}
	return l.Splice(edits)
}

// Exchange changes a sorted list. It takes out an item equal to each that has left, and puts in those that came.
func (l List[T]) Exchange(left, came []T, compare func(a, b T) int) List[T] {
	rest := l.Patch(slices.Clone(left), compare, func(held, left []T) []T { return held[len(left):] })
	return rest.Patch(slices.Clone(came), compare, func(held, came []T) []T { return append(held, came...) })
}

// builder makes a list from its start to its end.
type builder[T any] struct {
	chunks []chunk[T]
	// loose are the runs of items after the chunks, and looseLength is their sum.
	loose       [][]T
	looseLength int
}

func (b *builder[T]) addLoose(items []T) {
	if len(items) > 0 {
		b.loose, b.looseLength = append(b.loose, items), b.looseLength+len(items)
	}
}

// keep adds a range of another list, and shares the chunks that it can.
func (b *builder[T]) keep(l List[T], from, to int) {
	if l.chunks == nil {
		b.addLoose(l.flat[from:to])
		return
	}
	chunks := *l.chunks
	if b.chunks == nil {
		b.chunks = make([]chunk[T], 0, len(chunks)+1)
	}
	for i := l.chunkAt(from); from < to; i++ {
		c := chunks[i]
		items := c.items[from-c.start() : min(to, c.end)-c.start()]
		from += len(items)
		if len(items) < max(len(c.items), minChunk) || b.looseLength > 0 && b.looseLength < minChunk {
			b.addLoose(items)
			continue
		}
		b.packLoose()
		b.add(items, c.upTo-weightBeforeChunk(chunks, i))
	}
}

func (b *builder[T]) packLoose() {
	runs := b.loose
	b.generate(b.looseLength, func(items []T, _ int) {
		for len(items) > 0 {
			copied := copy(items, runs[0])
			if items, runs[0] = items[copied:], runs[0][copied:]; len(runs[0]) == 0 {
				runs = runs[1:]
			}
		}
	})
	b.loose, b.looseLength = b.loose[:0], 0
}

// generate adds as few chunks as hold the items, all about as long.
func (b *builder[T]) generate(length int, fill func(items []T, start int)) {
	for left, done := (length+maxChunk-1)/maxChunk, 0; left > 0; left-- {
		items := make([]T, (length-done)/left)
		fill(items, done)
		b.add(items, weigh(items))
		done += len(items)
	}
}

func (b *builder[T]) add(items []T, weight int) {
	var last chunk[T]
	if len(b.chunks) > 0 {
		last = b.chunks[len(b.chunks)-1]
	}
	b.chunks = append(b.chunks, chunk[T]{items, last.end + len(items), last.upTo + weight})
}

func (b *builder[T]) list() List[T] {
	if len(b.chunks) == 0 && b.looseLength <= maxChunk {
		return List[T]{flat: slices.Concat(b.loose...)}
	}
	if b.packLoose(); len(b.chunks) == 1 {
		return List[T]{flat: b.chunks[0].items}
	}
	return List[T]{chunks: new(b.chunks)}
}
