package registry

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
)

// maxInterned keeps an Interner from holding on to long texts.
const maxInterned = 256

// Interner lets registrations share the memory of equal texts. It is a cache of fixed
// size, so it does not grow as texts come and go. It is safe for concurrent use.
type Interner struct {
	mu    sync.Mutex
	seed  maphash.Seed
	texts [1 << 14]string
	tags  [1 << 8][]string
	// longTags is the one long list that is kept, as it is most often the next registration's too.
	longTags []string
}

// NewInterner returns an empty Interner.
func NewInterner() *Interner { return &Interner{seed: maphash.MakeSeed()} }

// Compact makes r share what it can with earlier registrations, and keeps no
// reference to its slice of tags. It returns about how many bytes r then adds.
func (in *Interner) Compact(r *Registration) int {
	const structSize, stringSize = 136, 16
	in.mu.Lock()
	defer in.mu.Unlock()
	size := structSize + len(r.ID)
	intern := func(text *string) {
		slot := &in.texts[maphash.String(in.seed, *text)%uint64(len(in.texts))]
		if *slot == *text {
			*text = *slot
			return
		}
		size += len(*text)
		if len(*text) <= maxInterned {
			*slot = *text
		}
	}
	if at := strings.Index(r.ID, r.Alloc); at >= 0 {
		r.Alloc = r.ID[at : at+len(r.Alloc)]
	} else {
		intern(&r.Alloc)
	}
	for _, text := range []*string{&r.Job, &r.Node, &r.Datacenter, &r.Address} {
		intern(text)
	}
	if len(r.Tags) == 0 {
		r.Tags = nil
		return size
	}
	hash, length := uint64(0), 0
	for _, tag := range r.Tags {
		hash, length = hash*31+maphash.String(in.seed, tag), length+stringSize+len(tag)
	}
	slot := &in.tags[hash%uint64(len(in.tags))]
	if length > 4*maxInterned {
		slot = &in.longTags
	}
	if !slices.Equal(r.Tags, *slot) {
		*slot = slices.Clip(slices.Clone(r.Tags))
		size += stringSize * len(r.Tags)
		for i := range *slot {
			intern(&(*slot)[i])
		}
	}
	r.Tags = *slot
	return size
}
