package feed

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

func serviceIn(namespace string) registry.Service {
	return registry.Service{Key: registry.Key{Namespace: namespace, Service: "web"}, Registrations: []registry.Registration{
		{Address: "10.0.0.1", Tags: []string{"dns.publish=www.example.test"}},
	}}
}

func TestListingFollowsTheView(t *testing.T) {
	stanza, err := config.Parse(caddy.NewTestController("dns", "nomad"))
	if err != nil {
		t.Fatal(err)
	}
	store := catalog.NewStore(catalog.Inputs{Hostnames: hostnames.New(hostnames.Options{}), Log: clog.NewWithPlugin("test")})
	live := view.NewLive(stanza, []*catalog.Store{store})
	f := feed{allow: []publish.Rule{{Namespace: "a"}, {Namespace: "b"}}, listed: map[registry.Key]struct{}{}, stale: map[registry.Key]string{}}

	a, b, staleB := serviceIn("a"), serviceIn("b"), serviceIn("b")
	staleB.StaleSince = time.Now()
	untagged := registry.Service{Key: registry.Key{Namespace: "a", Service: "db"}, Registrations: []registry.Registration{{Address: "10.0.0.1"}}}
	loaded := registry.Status{Loaded: true}
	for _, step := range []struct {
		what     string
		status   registry.Status
		services []registry.Service
		keys     []registry.Key

		listed     int
		stale      bool
		incomplete []string
	}{
		{what: "nothing loaded", stale: true, incomplete: []string{"a", "b"}},
		{what: "loaded", status: loaded, services: []registry.Service{a, b, untagged}, keys: []registry.Key{a.Key, b.Key, untagged.Key}, listed: 2},
		{what: "a change that is none of its business", status: loaded, services: []registry.Service{untagged}, keys: []registry.Key{untagged.Key}},
		{what: "one change", status: loaded, services: []registry.Service{a}, keys: []registry.Key{a.Key}, listed: 1},
		{what: "one stale service", status: loaded, services: []registry.Service{staleB}, keys: []registry.Key{b.Key}, listed: 1, incomplete: []string{"b"}},
		{what: "it recovers", status: loaded, services: []registry.Service{b}, keys: []registry.Key{b.Key}, listed: 1},
		{what: "a denied namespace", status: registry.Status{Loaded: true, Scope: registry.Scope{Denied: []string{"a", "c"}}}, listed: 2, incomplete: []string{"a"}},
		{what: "an outage", status: registry.Status{Loaded: true, StaleSince: time.Now()}, listed: 2, stale: true},
		{what: "a service goes stale meanwhile", status: registry.Status{Loaded: true, StaleSince: time.Now()}, services: []registry.Service{staleB}, keys: []registry.Key{b.Key}, listed: 1, stale: true},
		{what: "the outage ends", status: loaded, listed: 2, incomplete: []string{"b"}},
		{what: "it is gone", status: loaded, services: []registry.Service{{Key: b.Key}}, keys: []registry.Key{b.Key}, listed: 1},
	} {
		store.Update(registry.Update{Status: step.status, Services: step.services}, false)
		got := f.next(live.Current(), step.keys)
		if len(got.Services) != step.listed || (got.Stale != "") != step.stale || !slices.Equal(slices.Sorted(maps.Keys(got.Incomplete)), step.incomplete) {
			t.Errorf("%s: got %+v", step.what, got)
		}
	}
}
