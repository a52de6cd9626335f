// Package feed tells publishers what the view holds of the home cluster.
package feed

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

type feed struct {
	allow []publish.Rule
	// listed holds the services that the publisher has been told of.
	listed map[registry.Key]struct{}
	// stale holds those that do not follow Nomad, although the cluster does.
	stale    map[registry.Key]string
	previous *freshness
}

// freshness is how far the home cluster as a whole can be trusted.
type freshness struct {
	current bool
	scope   registry.Scope
}

// Run calls onUpdate with each change until ctx ends.
func Run(ctx context.Context, live *view.Live, allow []publish.Rule, onUpdate func(publish.ServiceUpdate)) {
	f := feed{allow: allow, listed: map[registry.Key]struct{}{}, stale: map[registry.Key]string{}}
	for v, changed := range live.Changes(ctx) {
		onUpdate(f.next(v, changed))
	}
}

func (f *feed) next(v *view.View, changed []registry.Key) publish.ServiceUpdate {
	update := publish.ServiceUpdate{Services: map[registry.Key][]publish.Instance{}}
	if reason := cmp.Or(v.Home().Unusable, v.Home().Stale); reason != nil {
		update.Stale = "Nomad's data is not current: " + reason.Text
	}
	for _, key := range changed {
		f.list(v, key, &update)
	}
	for _, key := range f.alsoAffected(v) {
		f.list(v, key, &update)
	}
	update.Incomplete = f.incomplete(v)
	f.previous = &freshness{isCurrent(v.Home()), v.Home().Status.Scope}
	return update
}

func isCurrent(home *view.Cluster) bool { return home.Unusable == nil && home.Stale == nil }

// alsoAffected returns the services to list although they have not changed.
func (f *feed) alsoAffected(v *view.View) []registry.Key {
	switch home := v.Home(); {
	case f.previous == nil:
		return slices.Collect(home.Services)
	case f.previous.current != isCurrent(home) || !f.previous.scope.Equal(&home.Status.Scope):
		return slices.Collect(maps.Keys(f.listed)) // Which of them are stale on their own depends on these.
	}
	return nil
}

func (f *feed) list(v *view.View, key registry.Key, update *publish.ServiceUpdate) {
	service := v.List(view.HomeIndex, names.Selector{Namespace: key.Namespace, Service: key.Service})
	var instances []publish.Instance
	for _, instance := range service.Instances {
		if !publish.IsTagged(instance.Registration) {
			continue
		}
		priority, weight := instance.Preference()
		instances = append(instances, publish.Instance{
			Registration: instance.Registration, IP: instance.IP, Port: instance.Port,
			Priority: priority, Weight: weight, Unhealthy: instance.Unhealthy,
		})
	}
	if _, was := f.listed[key]; was || len(instances) > 0 {
		update.Services[key] = instances
	}

	delete(f.listed, key)
	delete(f.stale, key)
	if len(instances) == 0 {
		return
	}
	f.listed[key] = struct{}{}
	if reason := cmp.Or(service.Incomplete, service.Stale); reason != nil && update.Stale == "" {
		f.stale[key] = reason.Text
	}
}

// incomplete goes by namespace, so that one tenant's trouble does not hold up another's names.
func (f *feed) incomplete(v *view.View) map[string]string {
	reasons := map[string]string{}
	for key, reason := range f.stale {
		reasons[key.Namespace] = max(reasons[key.Namespace], reason)
	}
	for _, rule := range f.allow {
		selector := names.Selector{Namespace: rule.Namespace}
		if rule.Namespace == publish.AnyNamespace {
			selector.Namespace = ""
		}
		if reason := v.List(view.HomeIndex, selector).Incomplete; reason != nil {
			reasons[rule.Namespace] = reason.Text
		}
	}
	return reasons
}
