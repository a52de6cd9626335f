package catalog

import (
	"maps"
	"slices"
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Subscription tells of the changes in some stores. It merges those that its reader
// has not taken yet, so a slow reader holds up no writer.
type Subscription struct {
	// Changed has a value after any new snapshot, even if only the status differs.
	Changed chan struct{}
	stores  []*Store

	mu   sync.Mutex
	keys map[registry.Key]struct{}
}

// Subscribe tells of all snapshots that are published after it returns, until Close.
func Subscribe(stores ...*Store) *Subscription {
	sub := &Subscription{Changed: make(chan struct{}, 1), stores: stores, keys: map[registry.Key]struct{}{}}
	for _, store := range stores {
		store.mu.Lock()
		store.subscribers[sub] = struct{}{}
		store.mu.Unlock()
	}
	return sub
}

// Take returns the lower-case keys of the services that have changed since the last
// call. A snapshot that is read afterwards has all of those changes.
func (sub *Subscription) Take() []registry.Key {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	taken := sub.keys
	sub.keys = map[registry.Key]struct{}{}
	return slices.Collect(maps.Keys(taken))
}

// Close ends the subscription.
func (sub *Subscription) Close() {
	for _, store := range sub.stores {
		store.mu.Lock()
		delete(store.subscribers, sub)
		store.mu.Unlock()
	}
}

func (sub *Subscription) notify(keys []registry.Key) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for _, key := range keys {
		sub.keys[key] = struct{}{}
	}
	select {
	case sub.Changed <- struct{}{}:
	default:
	}
}
