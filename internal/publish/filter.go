package publish

import "hash/maphash"

// nameFilter is a Bloom filter: a set of a fixed size that may also hold names that were never added.
type nameFilter struct {
	seed maphash.Seed
	size int
	// bits is nil while the set is empty.
	bits []byte
}

func newNameFilter(bytes int) nameFilter { return nameFilter{seed: maphash.MakeSeed(), size: bytes} }

func (f *nameFilter) positions(name string) (bits [3]uint64) {
	hash := maphash.String(f.seed, name)
	for i := range bits {
		bits[i] = (hash>>32 + uint64(i)*uint64(uint32(hash))) % uint64(8*f.size)
	}
	return bits
}

func (f *nameFilter) add(name string) {
	if f.bits == nil {
		f.bits = make([]byte, f.size)
	}
	for _, bit := range f.positions(name) {
		f.bits[bit/8] |= 1 << (bit % 8)
	}
}

func (f *nameFilter) mayHold(name string) bool {
	for _, bit := range f.positions(name) {
		if f.bits == nil || f.bits[bit/8]&(1<<(bit%8)) == 0 {
			return false
		}
	}
	return true
}

func (f *nameFilter) clear() { clear(f.bits) }
