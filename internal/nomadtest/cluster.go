// Package nomadtest is a fake Nomad, for the faults and the scale that the real
// one cannot give on demand. A test in test/ holds it to the real one's replies.
//
// A Cluster is the servers' state, and an Agent an HTTP API in front of it:
//
//	cluster := nomadtest.NewCluster()
//	cluster.Set("default", "web", registry.Registration{Address: "10.0.0.1", Port: 80})
//	agent := cluster.NewAgent()
//	defer agent.Close()
//	url, err := agent.Listen()
//
// Cluster.Dial reaches an agent without the network, as testing/synctest requires.
package nomadtest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// indexStep leaves room for the writes to other tables: Nomad's indexes are sparse.
const indexStep = 3

// Cluster is one region. It is safe for concurrent use, and so are its agents.
type Cluster struct {
	mu sync.Mutex
	// changed is closed and replaced whenever a blocked request should look again.
	changed chan struct{}

	table     Snapshot
	raftIndex uint64
	// writes counts the writes to each service, to each namespace (a key without
	// a service) and to the table (the zero key), for blocking queries.
	writes     map[registry.Key]int
	instances  int
	leaderless bool
	// tokens is nil while ACLs are off.
	tokens map[string]Token
	broker broker
	agents []*Agent
}

// Snapshot is the tables of services and nodes at one moment. Its slices are never modified.
type Snapshot struct {
	index    uint64
	services map[registry.Key]service
	// namespaces are in the order of their creation.
	namespaces []string
	nodes      map[string]registry.Node
	nodesIndex uint64
}

type service struct {
	registrations []registry.Registration
	tags          []string
}

// EmptySnapshot is the state of a server that has never had a service.
func EmptySnapshot() Snapshot {
	return Snapshot{
		index: 1, services: map[registry.Key]service{}, namespaces: []string{"default"},
		nodesIndex: 1, nodes: map[string]registry.Node{},
	}
}

func (s Snapshot) clone() Snapshot {
	s.services, s.namespaces, s.nodes = maps.Clone(s.services), slices.Clone(s.namespaces), maps.Clone(s.nodes)
	return s
}

// NewCluster returns a cluster with a leader, no services and no ACLs.
func NewCluster() *Cluster {
	return &Cluster{changed: make(chan struct{}), table: EmptySnapshot(), raftIndex: 1, writes: map[registry.Key]int{}}
}

// update makes a change and wakes the blocked requests.
func (c *Cluster) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

// CreateNamespace makes a namespace, if it is missing. Set does so too.
func (c *Cluster) CreateNamespace(name string) {
	c.update(func() {
		if !slices.Contains(c.table.namespaces, name) {
			c.table.namespaces = append(c.table.namespaces, name)
		}
	})
}

// Set replaces the instances of a service in one write. With none, it removes the
// service. It makes up the IDs, the job and the datacenter that an instance lacks.
func (c *Cluster) Set(namespace, name string, instances ...registry.Registration) {
	c.CreateNamespace(namespace)
	c.update(func() {
		c.raftIndex += indexStep
		c.table.index = c.raftIndex
		key := registry.Key{Namespace: namespace, Service: name}
		before, after := c.table.services[key], c.newService(name, instances)
		c.table.services[key] = after
		if len(instances) == 0 {
			delete(c.table.services, key)
		}
		for _, scope := range []registry.Key{key, {Namespace: namespace}, {}} {
			c.writes[scope]++
		}
		c.broker.broadcast(frame{c.raftIndex, key, before.registrations, after.registrations})
	})
}

func (c *Cluster) newService(name string, instances []registry.Registration) service {
	var s service
	for _, r := range instances {
		c.instances++
		r.Alloc = cmp.Or(r.Alloc, fmt.Sprintf("%08x-0000-4000-8000-000000000000", c.instances))
		r.ID = cmp.Or(r.ID, "_nomad-task-"+r.Alloc+"-group-g-"+name+"-http")
		r.Node = cmp.Or(r.Node, "00000000-0000-4000-8000-000000000001")
		r.Job, r.Datacenter, r.Created = cmp.Or(r.Job, name), cmp.Or(r.Datacenter, "dc1"), cmp.Or(r.Created, c.raftIndex)
		s.registrations, s.tags = append(s.registrations, r), append(s.tags, r.Tags...)
	}
	slices.SortFunc(s.registrations, byID)
	slices.Sort(s.tags)
	s.tags = slices.Clone(slices.Compact(s.tags))
	return s
}

func byID(a, b registry.Registration) int { return cmp.Compare(a.ID, b.ID) }

// Fill sets the services svc-0, svc-1 and so on in the default namespace. Their
// instances are tagged a and b, and are at 10.0.0.1:8080, 10.0.0.2:8080 and so on.
func (c *Cluster) Fill(services, instancesEach int) {
	instances, tags := make([]registry.Registration, instancesEach), []string{"a", "b"}
	for s := range services {
		for i := range instances {
			n := s*instancesEach + i + 1
			instances[i] = registry.Registration{Address: fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&255, n&255), Port: 8080, Tags: tags}
		}
		c.Set("default", fmt.Sprint("svc-", s), instances...)
	}
}

// Services returns the truth: every service's instances, sorted by ID.
func (c *Cluster) Services() map[registry.Key][]registry.Registration {
	c.mu.Lock()
	defer c.mu.Unlock()
	services := make(map[registry.Key][]registry.Registration, len(c.table.services))
	for key, s := range c.table.services {
		services[key] = s.registrations
	}
	return services
}

// Snapshot returns the present state, for Restore or Agent.Lag.
func (c *Cluster) Snapshot() Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.table.clone()
}

// Restore takes the table and its index back to a snapshot, while later writes go
// on from the highest index so far. Open event streams fall silent.
func (c *Cluster) Restore(snapshot Snapshot) {
	c.update(func() {
		c.table = snapshot.clone()
		c.writes[registry.Key{}]++
		c.broker.reset()
	})
}

// Wipe starts a new cluster, whose indexes begin again.
func (c *Cluster) Wipe() {
	c.Restore(EmptySnapshot())
	c.update(func() { c.raftIndex = 1 })
}

// SetLeader takes the quorum away or gives it back. Without it, only stale reads work.
func (c *Cluster) SetLeader(elected bool) {
	c.update(func() { c.leaderless = !elected })
}
