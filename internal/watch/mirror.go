package watch

import (
	"maps"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// entry is one service, and how current our copy of it is.
type entry struct {
	registry.Service
	// have is the index at which the registrations were read; need is the index
	// that they must reach. Events and resyncs only raise need, so they coalesce.
	have, need uint64
	// patched is the index of the last event that was applied to them.
	patched uint64
	// tags is the hash of the tags in the last list that had the service.
	tags uint64
	// lack is how many more bytes it would take to serve all its registrations.
	lack   int
	listed bool
	// spotCheck marks a service that is read again only to see that it is unchanged.
	spotCheck bool

	queue    queueKind
	fetching bool
	failures int32
}

func (e *entry) behind() bool { return e.have < e.need }

// mirror is our copy of Nomad's table of services.
type mirror struct {
	entries map[registry.Key]*entry
	// held counts the services of each namespace that are not gone.
	held map[string]int
	// changed holds what has not been delivered yet.
	changed map[registry.Key]*entry

	// room is charged with the size of each entry, and of the nodes.
	room *memory.Account
	// mostHeld is the most that each namespace has held while all of it fitted.
	mostHeld map[string]int
	// lacking counts the entries of each namespace that have a lack.
	lacking map[string]int
	// skippedAt is the last index at which a namespace had a service that got no entry.
	skippedAt map[string]uint64
}

func newMirror(seed []registry.Service, room *memory.Account) mirror {
	m := mirror{
		entries: make(map[registry.Key]*entry, len(seed)), held: map[string]int{}, changed: map[registry.Key]*entry{},
		room: room, mostHeld: map[string]int{}, lacking: map[string]int{}, skippedAt: map[string]uint64{},
	}
	for _, service := range seed {
		m.set(m.entry(service.Key), service)
		delete(m.changed, service.Key)
	}
	return m
}

func (m *mirror) entry(key registry.Key) *entry {
	e := m.entries[key]
	if e == nil {
		e = &entry{Service: registry.Service{Key: key}}
		m.entries[key] = e
		m.room.Charge(key.Namespace, e.size())
	}
	return e
}

func (m *mirror) remove(e *entry) {
	delete(m.entries, e.Key)
	m.room.Charge(e.Key.Namespace, -e.size())
}

// set replaces what is known of a service, and reports whether its registrations changed.
func (m *mirror) set(e *entry, service registry.Service) bool {
	service.Key = e.Key
	differs := !e.Registrations.Equal(service.Registrations)
	if !differs {
		service.Registrations = e.Registrations // Which the record set shares.
	}
	if !differs && e.Unread == service.Unread && e.StaleSince.Equal(service.StaleSince) {
		return false
	}
	switch namespace := e.Key.Namespace; {
	case e.Gone() && !service.Gone():
		m.held[namespace]++
	case !e.Gone() && service.Gone():
		m.held[namespace]--
		if m.held[namespace] == 0 {
			delete(m.held, namespace)
		}
	}
	m.noteHeld(e.Key.Namespace)
	before := e.size()
	e.Service, m.changed[e.Key] = service, e
	m.room.Charge(e.Key.Namespace, e.size()-before)
	return differs
}

func (m *mirror) heldNamespaces() []string { return slices.Sorted(maps.Keys(m.held)) }

func (m *mirror) takeChanges() []registry.Service {
	if len(m.changed) == 0 {
		return nil
	}
	changed := make([]registry.Service, 0, len(m.changed))
	for _, e := range m.changed {
		changed = append(changed, e.Service)
	}
	// A new map, since ranging over a cleared one costs what it did at its largest.
	m.changed = map[registry.Key]*entry{}
	return changed
}
