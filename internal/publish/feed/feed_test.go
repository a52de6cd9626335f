package feed

import (
	"maps"
	"net/netip"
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
	live := view.NewLive(&stanza.Options, []*catalog.Store{store})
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

type failingPort int

func (failingPort) Track(registry.Key, []registry.Registration, bool) {}

func (port failingPort) Withheld(_ registry.Key, registration *registry.Registration) registry.Withholding {
	if registration.Port == int(port) {
		return registry.Withholding{Reason: "a check is failing"}
	}
	return registry.Withholding{}
}

// Else what is published would depend on which node writes.
func TestAnotherNodesBridgeAddressIsAsHealthyAsItsChecks(t *testing.T) {
	stanza, err := config.Parse(caddy.NewTestController("dns", "nomad"))
	if err != nil {
		t.Fatal(err)
	}
	store := catalog.NewStore(catalog.Inputs{Health: failingPort(81), Hostnames: hostnames.New(hostnames.Options{}), Log: clog.NewWithPlugin("test")})
	store.SetBridges(catalog.Bridges{Node: "here", Subnets: []netip.Prefix{netip.MustParsePrefix("172.26.64.0/20")}})
	tags := []string{"dns.publish=www.example.test", "dns.publish.address=203.0.113.7"}
	web := registry.Service{Key: registry.Key{Namespace: "a", Service: "web"}, Registrations: []registry.Registration{
		{ID: "1", Node: "there", Address: "172.26.64.2", Port: 80, Tags: tags},
		{ID: "2", Node: "there", Address: "172.26.64.3", Port: 81, Tags: tags},
	}}
	store.Update(registry.Update{Status: registry.Status{Loaded: true}, Services: []registry.Service{web}}, false)

	f := feed{listed: map[registry.Key]struct{}{}, stale: map[registry.Key]string{}}
	unhealthy := map[uint16]bool{}
	for _, instance := range f.next(view.NewLive(&stanza.Options, []*catalog.Store{store}).Current(), nil).Services[web.Key] {
		unhealthy[instance.Port] = instance.Unhealthy
	}
	if want := map[uint16]bool{80: false, 81: true}; !maps.Equal(unhealthy, want) {
		t.Errorf("unhealthy by port: got %v, want %v", unhealthy, want)
	}
}
