package publish

import (
	"maps"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Listing is news of the cluster.
type Listing struct {
	// Services holds those that changed, by lower-case key. One without instances is gone.
	Services map[registry.Key][]Instance
	// Stale says why the instances may be out of date, if they may.
	Stale string
	// Incomplete says by namespace why instances may be missing. AnyNamespace stands for those of a Rule that has it.
	Incomplete map[string]string
}

// wishes is what the cluster's tags ask for.
type wishes struct {
	byService map[registry.Key][]wish
	byName    map[string]map[Value]demand
}

// demand counts the instances that ask for a value.
type demand struct {
	all, healthy int
}

func newWishes() wishes {
	return wishes{byService: map[registry.Key][]wish{}, byName: map[string]map[Value]demand{}}
}

// set replaces a service's wishes, and returns the names that this concerns.
func (w *wishes) set(key registry.Key, list []wish) (touched []string) {
	net := map[wish]int{}
	for _, old := range w.byService[key] {
		net[old]--
	}
	for _, fresh := range list {
		net[fresh]++
	}
	maps.DeleteFunc(net, func(_ wish, count int) bool { return count == 0 })
	for changed, count := range net {
		w.count(changed, count)
		touched = append(touched, changed.name)
	}
	w.byService[key] = slices.Clip(list)
	if len(list) == 0 {
		delete(w.byService, key)
	}
	return touched
}

func (w *wishes) count(changed wish, count int) {
	demands := w.byName[changed.name]
	if demands == nil {
		demands = map[Value]demand{}
		w.byName[changed.name] = demands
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
		delete(w.byName, changed.name)
	}
}

// of returns the values that a name should have, and those that a healthy instance asks for.
func (w *wishes) of(name string) (all, healthy values) {
	all, healthy = values{}, values{}
	for value, d := range w.byName[name] {
		all[value] = struct{}{}
		if d.healthy > 0 {
			healthy[value] = struct{}{}
		}
	}
	return all, healthy
}
