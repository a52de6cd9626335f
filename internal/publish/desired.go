package publish

import (
	"maps"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// ServiceUpdate is a change in the cluster.
type ServiceUpdate struct {
	// Services holds those that changed, by lower-case key. One without instances is gone.
	Services map[registry.Key][]Instance
	// Stale says why the instances may be out of date, if they may.
	Stale string
	// Incomplete says by namespace why instances may be missing. AnyNamespace stands for those of a Rule that has it.
	Incomplete map[string]string
}

// desiredRecords is what the cluster's tags ask for.
type desiredRecords struct {
	byService map[registry.Key][]desiredRecord
	byName    map[string]map[Value]demand
}

// demand counts the instances that ask for a value.
type demand struct {
	all, healthy int
}

func newDesiredRecords() desiredRecords {
	return desiredRecords{byService: map[registry.Key][]desiredRecord{}, byName: map[string]map[Value]demand{}}
}

// set replaces a service's records, and returns the names that this concerns.
func (r *desiredRecords) set(key registry.Key, list []desiredRecord) (touched []string) {
	net := map[desiredRecord]int{}
	for _, old := range r.byService[key] {
		net[old]--
	}
	for _, fresh := range list {
		net[fresh]++
	}
	maps.DeleteFunc(net, func(_ desiredRecord, count int) bool { return count == 0 })
	for changed, count := range net {
		r.count(changed, count)
		touched = append(touched, changed.name)
	}
	r.byService[key] = slices.Clip(list)
	if len(list) == 0 {
		delete(r.byService, key)
	}
	return touched
}

func (r *desiredRecords) count(changed desiredRecord, count int) {
	demands := r.byName[changed.name]
	if demands == nil {
		demands = map[Value]demand{}
		r.byName[changed.name] = demands
	}
	d := demands[changed.value]
	d.all += count
	if !changed.unhealthy {
		d.healthy += count
	}
	demands[changed.value] = d
	if d == (demand{}) {
		delete(demands, changed.value)
	}
	if len(demands) == 0 {
		delete(r.byName, changed.name)
	}
}

// of returns the values that a name should have, and those that a healthy instance asks for.
func (r *desiredRecords) of(name string) (all, healthy values) {
	all, healthy = values{}, values{}
	for value, d := range r.byName[name] {
		all[value] = struct{}{}
		if d.healthy > 0 {
			healthy[value] = struct{}{}
		}
	}
	return all, healthy
}
