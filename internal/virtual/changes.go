package virtual

import (
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// changeTracker gathers the services to plan again. It keeps the view that came with them,
// since one that was fetched before the subscription began could miss a change for good.
type changeTracker struct {
	wake wait.Signal

	mu   sync.Mutex
	view *view.View
	keys map[registry.Key]bool
}

func newChangeTracker() *changeTracker {
	return &changeTracker{wake: wait.NewSignal(), keys: map[registry.Key]bool{}}
}

func (t *changeTracker) add(v *view.View, changed []registry.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.view = v
	for _, key := range changed {
		t.keys[key] = true
	}
	t.wake.Send()
}

// take returns the latest view, which is nil before the first, and the services, which it forgets.
func (t *changeTracker) take() (*view.View, map[registry.Key]bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	keys := t.keys
	t.keys = map[registry.Key]bool{}
	return t.view, keys
}
