package virtual

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const (
	// smallPlan is the cost up to which a service is planned ahead of the others that changed with it.
	smallPlan = 2048
	// roomRetry spaces the attempts to fit in what did not fit.
	roomRetry = 30 * time.Second
)

// wanted is what the table should hold. It follows the view one service at a time.
type wanted struct {
	*assigner
	planner   planner
	mappings  *mappings
	sidePorts knownSidePorts
	uniforms  map[name]*uniform
	warn      func(n name, problem, fix string)

	view *view.View
	// ageing has the services that time alone may change.
	ageing  map[registry.Key]bool
	retryAt time.Time
}

// follow takes in a view, and the services that have changed since the last.
func (w *wanted) follow(v *view.View, keys map[registry.Key]bool, now time.Time) {
	previous := w.view
	w.view = v
	switch {
	case previous == nil || !slices.EqualFunc(previous.Clusters, v.Clusters, sameStanding):
		w.addKeys("", keys)
		previous = nil
	case previous != v:
		maps.Copy(keys, w.ageing)
	}
	if now.After(w.retryAt) {
		w.retryAt = now.Add(roomRetry)
		w.shed(now)
		for _, namespace := range w.budget.relieved() {
			w.addKeys(namespace, keys)
			previous = nil
		}
	}

	// Where memory is short, what takes little of it comes first, and tags come last.
	ordered := smallNamespacesFirst(keys)
	var large []registry.Key
	changes := map[registry.Key]*view.InstanceChanges{}
	for _, key := range ordered {
		parts := view.VirtualName{Key: key}
		if previous != nil && w.uniforms[nameOf(parts)] != nil {
			changes[key] = v.ChangesSince(previous, key)
		}
		if !w.patch(parts, changes[key]) && !w.replan(parts, smallPlan, now) {
			large = append(large, key)
		}
	}
	for _, key := range large {
		w.replan(view.VirtualName{Key: key}, math.MaxInt, now)
	}
	for _, key := range ordered {
		w.replanTags(key, changes[key], now)
	}
}

// sameStanding reports whether localities treat two states of a cluster alike.
func sameStanding(a, b view.Cluster) bool {
	return (a.Unusable == nil) == (b.Unusable == nil) && a.Demoted == b.Demoted && a.Status.Scope.Equal(&b.Status.Scope)
}

// addKeys adds the services of a namespace, or of all for "".
func (w *wanted) addKeys(namespace string, keys map[registry.Key]bool) {
	add := func(key registry.Key) {
		if namespace == "" || key.Namespace == namespace {
			keys[key] = true
		}
	}
	for c := range w.claimants.Scan {
		add(c.name.parts().Key)
	}
	for _, cluster := range w.view.Clusters {
		for key := range cluster.Services {
			add(key)
		}
	}
}

func smallNamespacesFirst(keys map[registry.Key]bool) []registry.Key {
	ordered, sizes := make([]registry.Key, 0, len(keys)), map[string]int{}
	for key := range keys {
		if names.IsLabel(key.Namespace) && names.IsLabel(key.Service) {
			ordered = append(ordered, key)
			sizes[key.Namespace]++
		}
	}
	slices.SortFunc(ordered, func(a, b registry.Key) int {
		if a.Namespace == b.Namespace {
			return cmp.Compare(a.Service, b.Service)
		}
		return cmp.Or(cmp.Compare(sizes[a.Namespace], sizes[b.Namespace]), cmp.Compare(a.Namespace, b.Namespace))
	})
	return ordered
}

// replanTags plans the tags that have a name, and then as many more as there is room for.
// Given the changes, it leaves out those that no changed instance has.
func (w *wanted) replanTags(key registry.Key, changes *view.InstanceChanges, now time.Time) {
	service := nameOf(view.VirtualName{Key: key})
	var (
		tags  []string
		known []name
	)
	if changes == nil {
		tags, known = w.view.VirtualTags(key), w.namesUnder(service+"/")
	} else {
		tags = changes.TagsThatCame()
		for _, tag := range changes.Tags() {
			if n := nameOf(view.VirtualName{Key: key, Tag: tag}); w.claimant(n) != nil {
				known = append(known, n)
			}
		}
	}
	for _, n := range known {
		if !w.patch(n.parts(), changes) {
			w.replan(n.parts(), math.MaxInt, now)
		}
	}
	if w.claimant(service) == nil {
		return
	}
	for _, tag := range tags {
		parts := view.VirtualName{Key: key, Tag: tag}
		if _, isKnown := slices.BinarySearch(known, nameOf(parts)); isKnown {
			continue
		}
		w.replan(parts, math.MaxInt, now)
		if w.claimant(nameOf(parts)) == nil {
			return
		}
	}
}

// patch makes a service's changes to the plan of one of its names. It returns false if that must be planned anew.
func (w *wanted) patch(parts view.VirtualName, changes *view.InstanceChanges) bool {
	n := nameOf(parts)
	u := w.uniforms[n]
	if u == nil || changes == nil {
		return false
	}
	came := slices.DeleteFunc(slices.Concat(changes.Came...), func(instance *catalog.Instance) bool {
		return parts.Tag != "" && !slices.Contains(instance.Tags(), parts.Tag)
	})
	if len(came) >= manyMembers || !u.admits(w.view, parts, came) {
		return false
	}
	c := w.claimant(n)
	made := w.planner.patch(u, c.plan, w.view.Served(parts), changes.Came[u.cluster])
	if made == nil || cost(n, made.routes)-cost(n, c.plan.routes) > min(smallPlan, w.budget.roomFor(n)) {
		return false
	}
	// Some registration has lasted, so the name is as old as it was.
	_, newest := indexRange(came)
	w.set(n, made, c.since, max(c.newest, newest))
	return true
}

// replan returns false, and leaves the name as it is, if that would grow by more than so many bytes.
func (w *wanted) replan(parts view.VirtualName, maxGrowth int, now time.Time) bool {
	memory.Pace()
	n, service := nameOf(parts), w.view.Service(parts)
	delete(w.uniforms, n)
	if parts.Tag == "" {
		delete(w.ageing, parts.Key)
		if service.Ageing && len(service.Instances) > 0 {
			w.ageing[parts.Key] = true
		}
	}
	previous, paid := &plan{}, 0
	if c := w.claimant(n); c != nil {
		n, previous, paid = c.name, c.plan, cost(n, c.plan.routes)
	}
	if previous.outlasts(service) {
		return true
	}
	service.Reachable = w.sidePorts.without(n, service.Reachable)
	made := w.plan(n, service, previous, widest)
	room := w.budget.roomFor(n)
	switch growth := cost(n, made.routes) - paid; {
	case len(service.Instances) == 0:
		w.remove(n, now)
		return true
	case growth > maxGrowth:
		return false
	case growth <= room:
		if u := w.planner.newUniform(service, made); u != nil && w.sidePorts[n] == nil {
			w.uniforms[n] = u
		}
	case paid == 0:
		w.mappings.track(n)
		delete(w.sidePorts, n)
		w.budget.refuse(n, "gets no virtual address")
		return true
	default:
		more := room / (routeBytes + slotBytes)
		made = w.plan(n, service, previous, limits{
			routes: max(len(previous.routes), 1) + more,
			slots:  min(max(previous.routes.countSlots(), 1)+more, widest.slots),
		})
		w.budget.refuse(n, "has a virtual address that leaves out instances, ports or weights")
	}
	if made.ambiguous && !previous.ambiguous && parts.Tag == "" {
		w.warn(n, problemAmbiguous, "tag each with the port that its clients use, such as dns.port=5432")
	}
	oldest, newest := indexRange(service.Instances)
	w.set(n, made, oldest, newest)
	return true
}

func (w *wanted) plan(n name, service view.Service, previous *plan, most limits) *plan {
	planner := w.planner
	planner.locate = w.mappings.track(n)
	made, _ := planner.plan(service, previous.routes, most)
	return made
}

func indexRange(instances []*catalog.Instance) (oldest, newest uint64) {
	oldest = math.MaxUint64
	for _, instance := range instances {
		oldest = min(oldest, instance.Registration.Created)
		newest = max(newest, instance.Registration.Created)
	}
	return oldest, newest
}
