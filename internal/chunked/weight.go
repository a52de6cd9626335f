package chunked

import "sort"

// Weighted is an item whose weights a list adds up. A weight is at least 1.
type Weighted interface{ Weight() int }

// weigh returns 0 for items that are not Weighted.
func weigh[T any](items []T) (sum int) {
	for i := range items {
		item, isWeighted := any(&items[i]).(Weighted)
		if !isWeighted {
			return 0
		}
		sum += item.Weight()
	}
	return sum
}

func weightBeforeChunk[T any](chunks []chunk[T], i int) int {
	if i == 0 {
		return 0
	}
	return chunks[i-1].upTo
}

// WeightBefore returns the weight of the items before an index.
func WeightBefore[T Weighted](l List[T], i int) (sum int) {
	items := l.flat
	if l.chunks != nil {
		at := l.chunkAt(i)
		c := (*l.chunks)[at]
		if i == c.end {
			return c.upTo
		}
		items, sum, i = c.items, weightBeforeChunk(*l.chunks, at), i-c.start()
	}
	for _, item := range items[:i] {
		sum += item.Weight()
	}
	return sum
}

// IndexOfWeight returns the last index that has no more than so much weight before it.
func IndexOfWeight[T Weighted](l List[T], weight int) (index int) {
	items := l.flat
	if l.chunks != nil {
		chunks := *l.chunks
		at := sort.Search(len(chunks)-1, func(c int) bool { return chunks[c].upTo > weight })
		items, index, weight = chunks[at].items, chunks[at].start(), weight-weightBeforeChunk(chunks, at)
	}
	for _, item := range items {
		if weight -= item.Weight(); weight < 0 {
			break
		}
		index++
	}
	return index
}
