package watch

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// The mirror holds what fits into the cluster's memory. A namespace of which anything
// is left out leaves the scope, so that no name in it is denied.

// refusedSize is what an entry takes while there is no room for its service.
const refusedSize = 240

func (e *entry) size() int {
	least := registry.UnreadService // It may become one without asking for room.
	if e.lack > 0 {
		least = refusedSize
	}
	return max(e.Size(), least+len(e.Key.Service))
}

// roomFor lets a namespace take back what it has held, although another has since filled
// the share. Or a service that restarts in a large namespace would not return.
func (m *mirror) roomFor(namespace string) int {
	forNewcomers := m.room.Limit() / 64
	return max(m.room.RoomFor(namespace), min(m.mostHeld[namespace]-m.room.HeldBy(namespace), m.room.Free()-forNewcomers))
}

// noteHeld comes before a change, which may shrink the namespace.
func (m *mirror) noteHeld(namespace string) {
	if m.held[namespace] == 0 {
		delete(m.mostHeld, namespace)
	} else if _, skipped := m.skippedAt[namespace]; !skipped && m.lacking[namespace] == 0 {
		m.mostHeld[namespace] = max(m.mostHeld[namespace], m.room.HeldBy(namespace))
	}
}

// admit returns the entry of a service, or nil if there is none and no room for one. The
// index is one at which Nomad has the service.
func (w *Watcher) admit(key registry.Key, index uint64) *entry {
	m := &w.mirror
	if m.entries[key] != nil || m.roomFor(key.Namespace) >= registry.SmallestService {
		return m.entry(key)
	}
	w.skipNames(key.Namespace, index)
	return nil
}

// skipNames notes that a namespace has services without an entry.
func (w *Watcher) skipNames(namespace string, index uint64) {
	w.refuse(namespace)
	w.mirror.skippedAt[namespace] = max(w.mirror.skippedAt[namespace], index)
}

func (w *Watcher) refuse(namespace string) {
	if _, skipped := w.mirror.skippedAt[namespace]; !skipped && w.mirror.lacking[namespace] == 0 {
		_ = w.Memory.Refuse("the namespace %q has more registrations than fit. Those that are served stay, and other names in it answer SERVFAIL", namespace)
	}
}

// keep sets a service to what fits of its registrations, and reports whether those changed.
func (w *Watcher) keep(e *entry, registrations registry.Registrations) bool {
	service, namespace := registry.Service{Key: e.Key, Registrations: registrations}, e.Key.Namespace
	wanted := service.Size()
	if !w.progress.status.Loaded {
		w.makeRoom(namespace, wanted)
	}
	room := w.mirror.roomFor(namespace)
	if e.Registrations.Len() > 0 {
		const slack = 256 // An instance may always give way to one with a slightly longer ID or tag.
		room = max(room, min(slack, w.mirror.room.Free()))
	}
	if room += e.size(); wanted <= room {
		w.mirror.setLack(e, 0)
		return w.mirror.set(e, service)
	}
	w.refuse(namespace)
	service.Registrations = mostThatFit(e.Registrations, service, room)
	differs := w.mirror.set(e, service)
	w.mirror.setLack(e, wanted-e.size())
	return differs
}

// mostThatFit prefers the instances that are served already. A new service gets none,
// since all its clients would go to a few.
func mostThatFit(served registry.Registrations, service registry.Service, room int) registry.Registrations {
	if served.Len() == 0 {
		return served
	}
	var known, others []registry.Registration
	for registration := range service.Registrations.All {
		if from, to := served.Span(registration.ID); from < to {
			known = append(known, *registration)
		} else {
			others = append(others, *registration)
		}
	}
	preferred := slices.Concat(known, others)
	first := func(count int) registry.Service {
		return registry.Service{Key: service.Key, Registrations: served.Replace(preferred[:count])}
	}
	tooMany := sort.Search(len(preferred), func(last int) bool { return first(last+1).Size() > room })
	return first(tooMany).Registrations
}

// makeRoom is for the first load, when nothing is served yet. It takes from a much larger
// namespace, or else the order of the fetches would decide who gets the memory.
func (w *Watcher) makeRoom(namespace string, bytes int) {
	m := &w.mirror
	for m.room.RoomFor(namespace) < bytes {
		largest, held := m.room.Largest()
		if held < m.room.Limit()/16 || held-held/8 <= m.room.HeldBy(namespace)+bytes {
			return
		}
		w.refuse(largest)
		freed := 0
		for key, e := range m.entries {
			if size := e.size(); key.Namespace == largest && e.Registrations.Len() > 0 && freed < held/8 {
				m.set(e, registry.Service{})
				m.setLack(e, e.lack+size-e.size())
				freed += size - e.size()
			}
		}
		if freed == 0 {
			return
		}
	}
}

// admitListed gives an entry to each listed service for which there may be room, and reads again
// those that would now fit. Until it returns, it holds the room that they are going to need.
func (w *Watcher) admitListed(result *listing) {
	m, index, promised := &w.mirror, result.meta.Index, map[string]int{}
	m.room.SetLimit(w.Memory.Limit()) // A reload may have changed it.
	promise := func(namespace string, bytes int) bool {
		fits := bytes <= m.roomFor(namespace)
		if fits {
			m.room.Charge(namespace, bytes)
			promised[namespace] += bytes
		}
		return fits
	}
	for e := range m.eachLacking {
		if !e.behind() && promise(e.Key.Namespace, e.lack) {
			e.have = 0
			w.want(e, index, routine)
		}
	}
	skipped := maps.Clone(result.cut)
	smallestFirst := func(a, b string) int { return cmp.Compare(len(result.services[a]), len(result.services[b])) }
	for _, namespace := range slices.SortedFunc(maps.Keys(result.services), smallestFirst) {
		if !w.watches(namespace) {
			continue
		}
		for service := range result.services[namespace] {
			key := registry.Key{Namespace: namespace, Service: service}
			switch {
			case m.entries[key] != nil:
			case promise(namespace, registry.SmallestService-registry.UnreadService):
				m.entry(key)
			default:
				skipped[namespace] = true
			}
		}
	}
	for namespace, bytes := range promised {
		m.room.Charge(namespace, -bytes)
	}
	maps.DeleteFunc(m.skippedAt, func(namespace string, at uint64) bool {
		return !skipped[namespace] && (at <= index || result.rewound)
	})
	for namespace := range skipped {
		if w.watches(namespace) {
			w.skipNames(namespace, index)
		}
	}
}

func (m *mirror) eachLacking(yield func(*entry) bool) {
	if len(m.lacking) == 0 {
		return
	}
	for _, e := range m.entries {
		if e.lack > 0 && !yield(e) {
			return
		}
	}
}

func (m *mirror) setLack(e *entry, bytes int) {
	switch namespace := e.Key.Namespace; {
	case e.lack == 0 && bytes > 0:
		m.lacking[namespace]++
	case e.lack > 0 && bytes == 0:
		if m.lacking[namespace]--; m.lacking[namespace] == 0 {
			delete(m.lacking, namespace)
		}
	}
	before := e.size()
	e.lack = bytes
	m.room.Charge(e.Key.Namespace, e.size()-before)
}

// scope is the token's, without the namespaces of which something is left out.
func (w *Watcher) scope() registry.Scope {
	scope, cut := w.list.scope, w.mirror.cutNamespaces()
	w.Memory.SetLeavingOut(len(cut) > 0)
	if len(cut) > 0 {
		scope.Denied = union(scope.Denied, cut)
	}
	return scope
}

func (m *mirror) cutNamespaces() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(m.lacking)), maps.Keys(m.skippedAt))
}
