// Package catalog is the record set of one cluster. Writers build on the last
// snapshot and swap in a new one in a single step; readers take no lock. Snapshots
// share all that a change did not touch.
package catalog

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Health says which instances cannot take traffic.
type Health interface {
	Track(key registry.Key, registrations registry.Registrations, cold bool)
	Withheld(key registry.Key, registration *registry.Registration) registry.Withholding
}

// Hostnames resolves addresses that are names.
type Hostnames interface {
	Track(key registry.Key, hosts []string)
	Lookup(namespace, host string) hostnames.Result
}

// Inputs are what a Store consults beside the registrations.
type Inputs struct {
	// Health may be nil.
	Health    Health
	Hostnames Hostnames
	// Zones are our own, whose names are not sent to a resolver.
	Zones names.Zones
	Log   registry.Logger
	// Records is only told what the store holds: its source sees to it that all fits.
	// Derived bounds the sets that queries make, and the addresses that have left.
	Records, Derived *memory.Account

	bridges Bridges
}

// Store holds the current Snapshot.
type Store struct {
	inputs  Inputs
	current atomic.Pointer[Snapshot]
	pool    derivedPool

	// mu serializes writers, and guards the rest.
	mu sync.Mutex
	// next is changed in place, and cloned for each snapshot.
	next        Snapshot
	changed     []registry.Key
	outdated    []*derivedSets
	subscribers map[*Subscription]struct{}
	// longestTTL is the longest that any reader has given out.
	longestTTL uint32
	purgedAt   time.Time
}

// NewStore returns a store whose snapshot is empty and not loaded.
func NewStore(inputs Inputs) *Store {
	s := &Store{inputs: inputs, next: Snapshot{indexes: newIndexes(), nodeIndexes: newNodeIndexes()}, subscribers: map[*Subscription]struct{}{}}
	forDeparted := inputs.Derived.Limit() / 4
	s.next.maxDeparted = forDeparted / departureSize
	s.pool.current, s.pool.limit = &s.current, int64(inputs.Derived.Limit()-forDeparted)
	s.write(func() {})
	inputs.Records.MeasureWith(func() int { return s.Snapshot().Size })
	inputs.Derived.MeasureWith(func() int { return int(s.pool.made.Load()) + s.Snapshot().departed.Len()*departureSize })
	return s
}

// Snapshot returns the record set as it is now.
func (s *Store) Snapshot() *Snapshot { return s.current.Load() }

// KeepDeparted makes the store remember the addresses that leave for at least two of these TTLs.
func (s *Store) KeepDeparted(ttl uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.longestTTL = max(s.longestTTL, ttl)
}

// IndexNode makes Has as quick for a place on that node as for any other.
func (s *Store) IndexNode(node string) {
	s.write(func() {
		if !slices.Contains(s.next.indexedNodes, node) {
			s.next.indexNode(node)
		}
	})
}

// InheritDeparted takes over the addresses that have recently left another store.
func (s *Store) InheritDeparted(from *Snapshot) {
	s.write(func() {
		for left := range from.departed.Scan {
			s.next.departed.Set(left)
		}
	})
}

// Update replaces the given services and nodes, and the status. With cold, the services are not
// new but merely new to us, so none is withheld for want of a check result.
func (s *Store) Update(update registry.Update, cold bool) {
	s.write(func() {
		// What turns up after a break in contact may have been serving for long.
		cold = cold || !s.next.Status.StaleSince.IsZero()
		s.next.Status = update.Status
		for _, node := range update.Nodes {
			s.next.Size -= s.next.sizeOfNode(node.ID)
			changed := s.next.replaceNode(node)
			s.next.Size += s.next.sizeOfNode(node.ID)
			if changed {
				s.next.Version++
				s.next.NodesVersion++
			}
		}
		for _, source := range update.Services {
			memory.Pace()
			key := foldKey(source.Key)
			old := s.next.service(key)
			if old == nil {
				old = &service{key: new(key), derived: s.pool.newSets()}
			}
			s.replace(s.inputs.update(old, source, cold))
			s.next.Version++
		}
	})
}

// Refresh asks health and hostnames again about all instances of some services.
func (s *Store) Refresh(keys []registry.Key) {
	s.write(func() {
		for _, key := range keys {
			if old := s.next.service(foldKey(key)); old != nil {
				s.refresh(old, old.everything(), func(*Instance) bool { return true })
			}
		}
	})
}

// RefreshInstances is Refresh for the registrations that have one of the IDs, or whose node has. It sorts them.
func (s *Store) RefreshInstances(ids map[registry.Key][]string) {
	s.write(func() {
		for key, ids := range ids {
			if old := s.next.service(foldKey(key)); old != nil {
				slices.Sort(ids)
				s.refresh(old, old.spansOf(ids), func(instance *Instance) bool {
					_, named := slices.BinarySearch(ids, instance.Registration.ID)
					_, onNode := slices.BinarySearch(ids, instance.Registration.Node)
					return named || onNode
				})
			}
		}
	})
}

func (s *Store) refresh(old *service, among []span, outdated func(*Instance) bool) {
	c := s.inputs.refresh(old, among, outdated)
	s.replace(c)
	if !slices.EqualFunc(c.left, c.came, sameRecords) {
		s.next.Version++
	}
}

func (s *Store) replace(c change) {
	s.outdated = s.next.apply(c, s.outdated)
	s.next.Size += int(c.built.size) - int(c.old.size)
	s.next.Counts.add(c.old.counts(), -1)
	s.next.Counts.add(c.built.counts(), 1)
	s.changed = append(s.changed, *c.built.key)
	for _, warning := range c.built.logged() {
		if !slices.Contains(c.old.logged(), warning) {
			key := c.built.sources()[0].Key
			s.inputs.Log.Warningf("Service %.80q in namespace %q: %s", key.Service, key.Namespace, warning)
		}
	}
}

// write makes a snapshot with the change, and tells the subscribers.
func (s *Store) write(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	emptyings := s.pool.emptyings.Load()
	change()
	if time.Since(s.purgedAt) > purgePeriod {
		s.purgeDeparted()
	}
	snapshot := s.next
	snapshot.indexes, snapshot.nodeIndexes = s.next.clone(), s.next.cloneNodes()
	s.current.Store(&snapshot)
	if s.pool.emptyings.Load() != emptyings {
		snapshot.forgetDerived()
	}
	for sub := range s.subscribers {
		sub.notify(s, s.changed)
	}
	for _, derived := range s.outdated {
		derived.retire()
	}
	s.changed, s.outdated = nil, nil
}

// purgePeriod is how often the departed addresses are looked through.
const purgePeriod = time.Minute

func (s *Store) purgeDeparted() {
	s.purgedAt = time.Now()
	for left := range s.next.departed.Copy().Scan {
		if !left.lingers(s.longestTTL) {
			s.next.departed.Delete(left)
		}
	}
}

func foldKey(key registry.Key) registry.Key {
	return registry.Key{Namespace: names.Fold(key.Namespace), Service: names.Fold(key.Service)}
}
