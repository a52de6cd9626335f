package watch

import (
	"maps"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// entry is one service, and how current our copy of it is.
type entry struct {
	registry.Service
	// have is the index at which the registrations were read; need is the index
	// that they must reach. Events and resyncs only raise need, so they coalesce.
	have, need uint64
	// tags is the hash of the tags in the last list that had the service.
	tags   uint64
	listed bool
	// spotCheck marks a service that is read again only to see that it is unchanged.
	spotCheck bool

	queue    queueKind
	fetching bool
	failures int
}

func (e *entry) behind() bool { return e.have < e.need }

// mirror is our copy of Nomad's table of services.
type mirror struct {
	entries map[registry.Key]*entry
	// held counts the services of each namespace that are not gone.
	held map[string]int
	// changed holds what has not been delivered yet.
	changed map[registry.Key]*entry
}

func newMirror(seed []registry.Service) mirror {
	m := mirror{entries: make(map[registry.Key]*entry, len(seed)), held: map[string]int{}, changed: map[registry.Key]*entry{}}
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
	}
	return e
}

// set replaces what is known of a service, and reports whether its registrations changed.
func (m *mirror) set(e *entry, service registry.Service) bool {
	service.Key = e.Key
	differs := !slices.EqualFunc(e.Registrations, service.Registrations, registry.Registration.Equal)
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
	e.Service, m.changed[e.Key] = service, e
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
