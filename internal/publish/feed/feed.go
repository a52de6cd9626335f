// Package feed tells publishers what the view holds of the home cluster.
package feed

import (
	"cmp"
	"context"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

type feed struct {
	allow []publish.Rule
	// scope is that of the view before, or nil.
	scope *registry.Scope
}

// Run calls onUpdate with each change until ctx ends.
func Run(ctx context.Context, live *view.Live, allow []publish.Rule, onUpdate func(publish.ServiceUpdate)) {
	f := feed{allow: allow}
	for v, changed := range live.Changes(ctx) {
		onUpdate(f.next(v, changed))
	}
}

func (f *feed) next(v *view.View, changed []registry.Key) publish.ServiceUpdate {
	scope := v.Home().Status.Scope
	update := publish.ServiceUpdate{
		Services: v.Home().Services, Read: func(key registry.Key) publish.Service { return read(v, key) },
		Changed: changed, AllChanged: f.scope == nil || !f.scope.Equal(&scope), Incomplete: f.incomplete(v),
	}
	if reason := cmp.Or(v.Home().Unusable, v.Home().Stale); reason != nil {
		update.Stale = "Nomad's data is not current: " + reason.Text
	}
	f.scope = &scope
	return update
}

func read(v *view.View, key registry.Key) publish.Service {
	listing := v.List(view.HomeIndex, names.Selector{Namespace: key.Namespace, Service: key.Service})
	service := publish.Service{Stale: listing.Stale != nil, Incomplete: !listing.ConfirmsRemovals()}
	for _, instance := range listing.Instances {
		if !publish.IsTagged(instance.Registration) {
			continue
		}
		priority, weight := instance.Preference()
		published := publish.Instance{
			Registration: instance.Registration, IP: instance.IP, Port: instance.Port,
			Priority: priority, Weight: weight, Unhealthy: instance.Unhealthy,
		}
		if instance.Host != nil && !instance.Host.Internal {
			published.Hostname = instance.Target
		}
		service.Instances = append(service.Instances, published)
	}
	return service
}

// incomplete goes by namespace, so that one tenant's trouble does not hold up another's names.
func (f *feed) incomplete(v *view.View) map[string]string {
	reasons := map[string]string{}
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
