package chunked

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

type number int

func (n number) Weight() int { return 1 + int(n)%7 }

// randomEdits are mostly small, and now and then span chunks. It returns them, and what they make of the model.
func randomEdits[T any](random *rand.Rand, model []T, item func() T) (edits Edits[T], edited []T) {
	length := func() int { return random.IntN([]int{2, 2, 2, minChunk, 3 * maxChunk}[random.IntN(5)]) }
	kept := 0
	for range random.IntN(4) {
		from, items := kept+random.IntN(len(model)-kept+1), make([]T, length())
		for i := range items {
			items[i] = item()
		}
		edited, kept = slices.Concat(edited, model[kept:from], items), min(from+length()+length()*random.IntN(2), len(model))
		edits.Put(from, kept, items...)
	}
	return edits, append(edited, model[kept:]...)
}

func TestEditsGiveWhatTheyGiveInASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var (
		list    List[number]
		model   []number
		longest int
	)
	for step := range 3000 {
		edits, edited := randomEdits(random, model, func() number { return number(random.IntN(1000)) })
		before := list
		if list = list.Splice(edits); !slices.Equal(list.Slice(), edited) || !slices.Equal(before.Slice(), model) {
			t.Fatalf("step %d: the list or its earlier version differs from the model", step)
		}
		model, longest = edited, max(longest, len(edited))
		if step%100 == 0 {
			list = Of(slices.Clone(model))
		}
		expectChunksInBounds(t, list)

		at, weight := random.IntN(len(model)+1), 0
		for _, item := range model[:at] {
			weight += item.Weight()
		}
		if WeightBefore(list, at) != weight || IndexOfWeight(list, weight) != at {
			t.Fatalf("step %d: %d before %d, and the weight %d is at %d", step, WeightBefore(list, at), at, weight, IndexOfWeight(list, weight))
		}
		if at < len(model) && (list.At(at) != model[at] || IndexOfWeight(list, weight+model[at].Weight()-1) != at) {
			t.Fatalf("step %d: the item at %d is not found by its index or its weight", step, at)
		}
	}
	if longest < 4*maxChunk {
		t.Errorf("the longest list had only %d items", longest)
	}
}

func expectChunksInBounds[T any](t *testing.T, list List[T]) {
	t.Helper()
	for i := 0; i < list.Len(); i += len(list.from(i)) {
		if length := len(list.from(i)); length > maxChunk || length < minChunk && i+length < list.Len() {
			t.Fatalf("the chunk at %d of %d has %d items", i, list.Len(), length)
		}
	}
}

func TestDifferencesTurnOneListIntoTheOther(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	compare, item := func(a, b *int) int { return cmp.Compare(*a, *b) }, func() *int { return new(random.IntN(50)) }
	list := Generate(5*maxChunk, func(int) *int { return item() })
	for step := range 500 {
		edits, edited := randomEdits(random, list.Slice(), item)
		var found Edits[*int]
		for d := range Diff(list, list.Splice(edits), compare) {
			if d.Was == d.Is || d.Was != nil && d.Was != list.At(d.WasAt) || d.Is != nil && d.Is != edited[d.IsAt] {
				t.Fatalf("step %d: %+v is not in the lists", step, d)
			}
			found.Put(d.WasAt, d.WasEnd, edited[d.IsAt:d.IsEnd]...)
		}
		if list = list.Splice(found); !slices.Equal(list.Slice(), edited) {
			t.Fatalf("step %d: the differences give another list", step)
		}
	}
}

func TestOneEditIsAllThatIsCopiedAndCompared(t *testing.T) {
	list := Generate(40*maxChunk, func(i int) *int { return new(2 * i) })
	edited := list.Splice(Edits[*int]{{1000, 1001, nil}, {5000, 5000, []*int{new(9999)}}})
	copied := 0
	for _, c := range *edited.chunks {
		if !slices.ContainsFunc(*list.chunks, func(old chunk[*int]) bool { return &old.items[0] == &c.items[0] }) {
			copied += len(c.items)
		}
	}
	differences := slices.Collect(Diff(list, edited, func(a, b *int) int { return cmp.Compare(*a, *b) }))
	if copied != 2*maxChunk || len(differences) != 2 || *differences[0].Was != 2000 || *differences[1].Is != 9999 {
		t.Errorf("%d items were copied, and the differences are %+v", copied, differences)
	}
}

func TestAPatchKeepsTheOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var (
		list   List[int]
		counts [600]int
	)
	for step := range 300 {
		changes := make([]int, random.IntN(40))
		for i := range changes {
			changes[i] = random.IntN(len(counts))
			counts[changes[i]] = (counts[changes[i]] + 1) % 4
		}
		list = list.Patch(changes, cmp.Compare, func(held, more []int) []int { return append(held, more...)[:(len(held)+len(more))%4] })
		var want []int
		for value, count := range counts {
			if from, to := list.Span(func(item int) int { return item - value }); from != len(want) || to != from+count {
				t.Fatalf("step %d: %d spans %d to %d, want %d from %d", step, value, from, to, count, len(want))
			}
			want = append(want, slices.Repeat([]int{value}, count)...)
		}
		if !slices.Equal(list.Slice(), want) {
			t.Fatalf("step %d: got %v, want %v", step, list.Slice(), want)
		}
	}
}
