package catalog

import (
	"maps"
	"slices"
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
)

// Subscription tells of the changes in some stores. It merges those that its reader
// has not taken yet, so a slow reader holds up no writer.
type Subscription struct {
	// Changed has a value after any new snapshot, even if only the status differs.
	Changed wait.Signal
	stores  []*Store

	mu        sync.Mutex
	snapshots []*Snapshot // by store
	keys      map[registry.Key]struct{}
}

// Subscribe tells of all snapshots that are made after it returns, until Close.
func Subscribe(stores ...*Store) *Subscription {
	sub := &Subscription{Changed: wait.NewSignal(), stores: stores, snapshots: make([]*Snapshot, len(stores)), keys: map[registry.Key]struct{}{}}
	for i, store := range stores {
		store.mu.Lock()
		store.subscribers[sub] = struct{}{}
		sub.snapshots[i] = store.Snapshot()
		store.mu.Unlock()
	}
	return sub
}

// Take returns the latest snapshot of each store, and the lower-case keys of exactly the
// services that have changed in them since the last call.
func (sub *Subscription) Take() ([]*Snapshot, []registry.Key) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	taken := sub.keys
	sub.keys = map[registry.Key]struct{}{}
	return slices.Clone(sub.snapshots), slices.Collect(maps.Keys(taken))
}

// Close ends the subscription.
func (sub *Subscription) Close() {
	for _, store := range sub.stores {
		store.mu.Lock()
		delete(store.subscribers, sub)
		store.mu.Unlock()
	}
}

func (sub *Subscription) notify(store *Store, keys []registry.Key) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	for i := range sub.stores {
		if sub.stores[i] == store {
			sub.snapshots[i] = store.Snapshot()
		}
	}
	for _, key := range keys {
		sub.keys[key] = struct{}{}
	}
	sub.Changed.Send()
}
