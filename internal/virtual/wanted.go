package virtual

import (
	"context"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// wanted is what the table should hold. It follows the view one service at a time, and
// remembers what has changed until that is written.
type wanted struct {
	planner  planner
	assigner *assigner
	mappings *mappings

	last  *view.View
	plans map[registry.Key]*plan
	// ageing has the services that time alone may change.
	ageing map[registry.Key]bool

	changedAddresses map[netip.Addr]bool
	changedServices  map[registry.Key]bool
}

func newWanted(options Options, inherited rules, m *mappings) *wanted {
	w := &wanted{
		planner:  planner{prefix: options.Range, node: options.Node, mapped: m.mapped},
		assigner: newAssigner(options.Range, inherited, time.Now()),
		mappings: m,
		plans:    map[registry.Key]*plan{},
		ageing:   map[registry.Key]bool{},
	}
	w.written()
	for key := range w.assigner.services {
		w.plans[key] = &plan{routes: inherited[w.assigner.heldBy(key)[0]].routes, inherited: true}
	}
	return w
}

// written forgets the changes.
func (w *wanted) written() {
	w.changedAddresses, w.changedServices = map[netip.Addr]bool{}, map[registry.Key]bool{}
}

// follow takes in a view, and the services that have changed since the last.
func (w *wanted) follow(ctx context.Context, v *view.View, keys map[registry.Key]bool) {
	switch {
	case w.last == nil || !slices.EqualFunc(w.last.Clusters, v.Clusters, sameStanding):
		w.addAllKeys(v, keys)
	case w.last != v:
		maps.Copy(keys, w.ageing)
	}
	w.last = v

	now := time.Now()
	for key := range keys {
		if names.IsLabel(key.Namespace) && names.IsLabel(key.Service) {
			w.replan(ctx, v, key, now)
		}
	}
	addresses, services := w.assigner.settle(now)
	for _, address := range addresses {
		w.changedAddresses[address] = true
	}
	for _, key := range services {
		w.changedServices[key] = true
	}
}

// sameStanding reports whether localities treat two states of a cluster alike.
func sameStanding(a, b view.Cluster) bool {
	return (a.Unusable == nil) == (b.Unusable == nil) && a.Demoted == b.Demoted && a.Status.Scope.Equal(&b.Status.Scope)
}

func (w *wanted) addAllKeys(v *view.View, keys map[registry.Key]bool) {
	for key := range w.plans {
		keys[key] = true
	}
	for cluster := range v.Clusters {
		for key := range v.List(cluster, names.Selector{}).Instances {
			keys[key] = true
		}
	}
}

func (w *wanted) replan(ctx context.Context, v *view.View, key registry.Key, now time.Time) {
	service := v.Service(key)
	delete(w.ageing, key)
	if service.Ageing {
		w.ageing[key] = true
	}
	if previous := w.plans[key]; previous != nil && previous.outlasts(service) {
		return
	}
	w.changedServices[key] = true
	w.mappings.track(ctx, key, allocationsOn(w.planner.node, service))
	if len(service.Instances) == 0 {
		w.assigner.remove(key, now)
		delete(w.plans, key)
		return
	}
	oldest, newest := indexRange(service)
	w.assigner.add(key, oldest, newest, now)
	// A namesake in a cluster that gets no traffic has no say in the ports.
	service.Instances = v.VirtualInstances(key)
	w.plans[key] = w.planner.plan(service, w.routesOf(key))
	for _, address := range w.assigner.heldBy(key) {
		w.changedAddresses[address] = true
	}
}

func allocationsOn(node string, service view.Service) []string {
	var ids []string
	for _, instance := range service.Instances {
		if instance.Registration.Node == node && instance.Port != 0 {
			ids = append(ids, instance.Registration.Alloc)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func indexRange(service view.Service) (oldest, newest uint64) {
	oldest = math.MaxUint64
	for _, instance := range service.Instances {
		oldest = min(oldest, instance.Registration.Created)
		newest = max(newest, instance.Registration.Created)
	}
	return oldest, newest
}

func (w *wanted) routesOf(key registry.Key) routes {
	if plan := w.plans[key]; plan != nil {
		return plan.routes
	}
	return nil
}

// changesTo returns the rules that differ from those written. A freed address has the zero rule.
func (w *wanted) changesTo(written rules) rules {
	changes := rules{}
	for address := range w.changedAddresses {
		if rule := w.assigner.ruleFor(address, w.routesOf); !rule.equal(written[address]) {
			changes[address] = rule
		}
	}
	return changes
}

// all returns the whole table.
func (w *wanted) all() rules {
	all := make(rules, len(w.plans))
	for address := range w.assigner.addresses {
		if rule := w.assigner.ruleFor(address, w.routesOf); !rule.free() {
			all[address] = rule
		}
	}
	return all
}
