package virtual

import (
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// backlog gathers the services to plan again. It keeps the view that came with them,
// since one that was fetched before the subscription began could miss a change for good.
type backlog struct {
	wake signal

	mu   sync.Mutex
	view *view.View
	keys map[registry.Key]bool
}

func newBacklog() *backlog { return &backlog{wake: newSignal(), keys: map[registry.Key]bool{}} }

func (b *backlog) add(keys []registry.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.addLocked(keys)
}

func (b *backlog) addView(v *view.View, changed []registry.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.view = v
	b.addLocked(changed)
}

func (b *backlog) addLocked(keys []registry.Key) {
	for _, key := range keys {
		b.keys[key] = true
	}
	b.wake.raise()
}

// take returns the latest view, which is nil before the first, and empties the backlog.
func (b *backlog) take() (*view.View, map[registry.Key]bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	keys := b.keys
	b.keys = map[registry.Key]bool{}
	return b.view, keys
}
