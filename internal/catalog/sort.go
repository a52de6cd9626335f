package catalog

import "slices"

// manyItems are quicker to sort by their digits than by comparing them.
const manyItems = 200

// sortByKey is slices.SortStableFunc in linear time, given a key that orders items as compare does, but for ties.
func sortByKey[T any](items []T, key func(T) uint32, compare func(a, b T) int) {
	if len(items) < manyItems {
		slices.SortStableFunc(items, compare)
		return
	}
	order := make([]uint64, len(items))
	for i, item := range items {
		order[i] = uint64(key(item))<<32 | uint64(i)
	}
	sortByUpperHalf(order)
	unsorted, firstTied := slices.Clone(items), 0
	for i, entry := range order {
		items[i] = unsorted[uint32(entry)]
		if next := i + 1; next == len(order) || order[next]>>32 != entry>>32 {
			if firstTied < i {
				slices.SortStableFunc(items[firstTied:next], compare)
			}
			firstTied = next
		}
	}
}

// sortByUpperHalf is a radix sort, and so stable.
func sortByUpperHalf(values []uint64) {
	from, to := values, make([]uint64, len(values))
	for shift := 32; shift < 64; shift += 8 {
		var starts [256]int
		for _, value := range from {
			starts[byte(value>>shift)]++
		}
		sum := 0
		for digit, count := range starts {
			starts[digit], sum = sum, sum+count
		}
		for _, value := range from {
			digit := byte(value >> shift)
			to[starts[digit]] = value
			starts[digit]++
		}
		from, to = to, from
	}
}
