// Package replica turns changes to a cluster's record set into the feed's messages, and back.
package replica

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Replica is what has been published of one cluster. It shares the registrations with
// whoever they were published to, and so costs an entry for each service.
// It is not safe for concurrent use.
type Replica struct {
	// services holds pointers, since half of a tree's slots are empty.
	services *btree.BTreeG[*registry.Service]
	nodes    *btree.BTreeG[registry.Node]
	status   registry.Status
	size     int
}

// New returns a replica that holds the dump.
func New(dump registry.Dump) *Replica {
	r := &Replica{
		services: btree.NewBTreeG(func(a, b *registry.Service) bool {
			return cmp.Or(cmp.Compare(a.Key.Namespace, b.Key.Namespace), cmp.Compare(a.Key.Service, b.Key.Service)) < 0
		}),
		nodes: btree.NewBTreeG(func(a, b registry.Node) bool { return a.ID < b.ID }),
	}
	r.Apply(registry.Update(dump))
	return r
}

// Clone returns a replica that later updates leave as it is. The two share all that those do not touch.
func (r *Replica) Clone() *Replica {
	return &Replica{services: r.services.Copy(), nodes: r.nodes.Copy(), status: r.status, size: r.size}
}

// Apply takes in an update.
func (r *Replica) Apply(update registry.Update) {
	for _, service := range update.Services {
		var old *registry.Service
		if service.Gone() {
			old, _ = r.services.Delete(&service)
		} else {
			old, _ = r.services.Set(&service)
		}
		if r.size += service.Size(); old != nil {
			r.size -= old.Size()
		}
	}
	for _, node := range update.Nodes {
		if node.Gone {
			r.nodes.Delete(node)
		} else {
			r.nodes.Set(node)
		}
	}
	r.status = update.Status
}

// Status returns that of the last update.
func (r *Replica) Status() registry.Status { return r.status }

// Size returns about how many bytes it takes to serve the services.
func (r *Replica) Size() int { return r.size }

// Service returns one service, which is Gone if there is none.
func (r *Replica) Service(key registry.Key) registry.Service {
	if r.size > 0 { // A search allocates, and each snapshot is a difference from an empty replica.
		if found, _ := r.services.Get(&registry.Service{Key: key}); found != nil {
			return *found
		}
	}
	return registry.Service{}
}

// Services yields all services.
func (r *Replica) Services(yield func(registry.Service) bool) {
	r.services.Scan(func(service *registry.Service) bool { return yield(*service) })
}

// Nodes yields all nodes.
func (r *Replica) Nodes(yield func(registry.Node) bool) { r.nodes.Scan(yield) }

// AnyKey returns the key of some service that was read, or the zero key.
func (r *Replica) AnyKey() registry.Key {
	for service := range r.Services {
		if service.Registrations.Len() > 0 && service.Registrations.At(0).ID != "" {
			return service.Key
		}
	}
	return registry.Key{}
}

// Dump returns all that the replica holds. Later updates leave it as it is.
func (r *Replica) Dump() registry.Dump {
	return registry.Dump{
		Services: slices.AppendSeq(make([]registry.Service, 0, r.services.Len()), r.Services),
		Nodes:    slices.Collect(r.Nodes),
		Status:   r.status,
	}
}
