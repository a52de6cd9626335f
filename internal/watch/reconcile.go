package watch

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// reconcile brings the mirror in line with a list whose request began at started.
func (w *Watcher) reconcile(result *listing, started time.Time) {
	l, index := &w.list, result.meta.Index
	recovering, unmoved := !l.trusted, index == l.index
	w.logAccess(l.access, result.access)
	l.access, l.index, l.highest = result.access, index, max(l.highest, index)
	l.scope = l.access.scope(w.Selection)

	if result.rewound {
		w.Log.Warningf("Nomad's index went back to %d, as after a snapshot restore: reading all services again", index)
		w.startOver(index)
	}
	if !result.quiet {
		w.admitListed(result)
		w.compareListed(result, unmoved)
		w.compareUnlisted(result)
	}
	if recovering {
		w.stream.restart()
	}
	w.noteList(result, started)
	if recovering {
		w.fetches.resume()
		w.fetches.release(time.Now().Add(maxServiceBackoff))
		w.spotCheck(index)
	}
	if recovering || result.rewound {
		w.progress.await(w.mirror.entries)
	}
}

func (w *Watcher) watches(namespace string) bool {
	return w.Includes(namespace) && w.list.access.owners.admits(namespace)
}

// compareListed fetches the services whose name or tags are new.
func (w *Watcher) compareListed(result *listing, unmoved bool) {
	for namespace, services := range result.services {
		if !w.watches(namespace) {
			continue
		}
		for service, tags := range services {
			e := w.mirror.entries[registry.Key{Namespace: namespace, Service: service}]
			if e != nil && (!e.listed || e.tags != tags) {
				e.listed, e.tags = true, tags
				w.wantListed(e, result.meta.Index, unmoved)
			}
		}
	}
}

func (w *Watcher) wantListed(e *entry, index uint64, unmoved bool) {
	if !nomadapi.Fetchable(e.Key.Service) {
		// A registration without an address stands for those that cannot be read.
		w.mirror.set(e, registry.Service{Registrations: registry.RegistrationsOf(registry.Registration{})})
		return
	}
	if e.Gone() && e.lack == 0 && !w.progress.status.Scope.Covers(e.Key.Namespace) {
		w.markStale(e) // The scope is about to widen, and must not show it as absent.
	}
	if unmoved && e.have <= index {
		e.have = 0 // The list changed and the index did not, so the index proves nothing.
	}
	w.want(e, index, urgent)
}

// compareUnlisted drops the services that are certain to be gone.
func (w *Watcher) compareUnlisted(result *listing) {
	index := result.meta.Index
	for key, e := range w.mirror.entries {
		watched := w.watches(key.Namespace)
		if watched && result.services.Has(key) {
			continue
		}
		if watched && result.cut[key.Namespace] && (!e.Gone() || e.lack > 0 || e.behind()) {
			continue // Events and resyncs show when it goes.
		}
		e.listed = false
		switch {
		case !watched:
			e.have, e.need = 0, 0
			w.drop(e)
		case w.list.access.refuses(key.Namespace):
			e.have, e.need = 0, 0
			if e.Gone() {
				w.drop(e)
			} else {
				w.markStale(e)
				w.progress.forget(e)
			}
		case e.have > index:
			// Our copy is newer than the list.
		case result.complete[key.Namespace] || e.Gone():
			e.have = index
			w.drop(e)
		default:
			w.want(e, index, urgent)
		}
	}
}

func (w *Watcher) drop(e *entry) {
	w.mirror.set(e, registry.Service{})
	w.mirror.setLack(e, 0)
	w.progress.forget(e)
	if !e.behind() && !e.fetching {
		w.mirror.remove(e)
	}
}

// resync fetches every service that was last read before the index.
func (w *Watcher) resync(index uint64) {
	for _, e := range w.mirror.entries {
		w.want(e, index, routine)
	}
	w.stream.accounted = max(w.stream.accounted, index)
	w.progress.syncKind = FullSync
}

// spotCheck rereads one service that is current. After a break in contact that left
// the index where it was, that spares the servers a resync from every node, yet notices
// a new cluster that happens to be at the same index.
func (w *Watcher) spotCheck(index uint64) {
	for _, e := range w.mirror.entries {
		if e.Registrations.Len() > 0 && e.listed && !e.behind() && e.have <= index && nomadapi.Fetchable(e.Key.Service) {
			e.have, e.spotCheck = 0, true
			w.want(e, index, urgent)
			return
		}
	}
}

// startOver keeps the services but forgets every index, and resyncs.
func (w *Watcher) startOver(index uint64) {
	w.fetches.epoch++
	w.list.highest, w.stream.accounted = index, 0
	status := &w.progress.status
	status.Newest, status.Complete = min(status.Newest, index), min(status.Complete, index)
	for _, e := range w.mirror.entries {
		e.have, e.need, e.patched, e.spotCheck = 0, 0, 0, false
	}
	w.resync(index)
	w.stream.restart()
}
