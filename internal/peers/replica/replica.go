// Package replica turns changes to a cluster's record set into the feed's messages, and back.
package replica

import (
	"maps"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Replica is what has been published of one cluster. It shares the registrations with
// whoever they were published to, and so costs a map entry for each service.
// It is not safe for concurrent use.
type Replica struct {
	services map[registry.Key]registry.Service
	nodes    map[string]registry.Node
	status   registry.Status
}

// New returns a replica that holds the dump.
func New(dump registry.Dump) *Replica {
	r := &Replica{services: map[registry.Key]registry.Service{}, nodes: map[string]registry.Node{}}
	r.Apply(registry.Update(dump))
	return r
}

// Apply takes in an update.
func (r *Replica) Apply(update registry.Update) {
	for _, service := range update.Services {
		if service.Gone() {
			delete(r.services, service.Key)
		} else {
			r.services[service.Key] = service
		}
	}
	for _, node := range update.Nodes {
		if node.Gone {
			delete(r.nodes, node.ID)
		} else {
			r.nodes[node.ID] = node
		}
	}
	r.status = update.Status
}

// Status returns that of the last update.
func (r *Replica) Status() registry.Status { return r.status }

// Service returns one service, which is Gone if there is none.
func (r *Replica) Service(key registry.Key) registry.Service { return r.services[key] }

// AnyKey returns the key of some service that was read, or the zero key.
func (r *Replica) AnyKey() registry.Key {
	for key, service := range r.services {
		if len(service.Registrations) > 0 && service.Registrations[0].ID != "" {
			return key
		}
	}
	return registry.Key{}
}

// Dump returns all that the replica holds. Later updates leave it as it is.
func (r *Replica) Dump() registry.Dump {
	return registry.Dump{
		Services: slices.AppendSeq(make([]registry.Service, 0, len(r.services)), maps.Values(r.services)),
		Nodes:    slices.Collect(maps.Values(r.nodes)),
		Status:   r.status,
	}
}
