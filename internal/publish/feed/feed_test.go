package feed

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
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
	return registry.Service{Key: registry.Key{Namespace: namespace, Service: "web"}, Registrations: registry.RegistrationsOf(
		registry.Registration{Address: "10.0.0.1", Tags: []string{"dns.publish=www.example.test"}},
	)}
}

func TestListingFollowsTheView(t *testing.T) {
	stanza, err := config.Parse(caddy.NewTestController("dns", "nomad"))
	if err != nil {
		t.Fatal(err)
	}
	store := catalog.NewStore(catalog.Inputs{Hostnames: hostnames.New(hostnames.Options{}), Log: clog.NewWithPlugin("test")})
	live := view.NewLive(&stanza.Options, []*catalog.Store{store})
	f := feed{allow: []publish.Rule{{Namespace: "a"}, {Namespace: "b"}}}

	a, b, staleB := serviceIn("a"), serviceIn("b"), serviceIn("b")
	staleB.StaleSince = time.Now()
	a.Registrations = registry.RegistrationsOf(append(a.Registrations.Slice(), registry.Registration{ID: "untagged", Address: "10.0.0.2"})...)
	loaded, outage := registry.Status{Loaded: true}, registry.Status{Loaded: true, StaleSince: time.Now()}
	for _, step := range []struct {
		what     string
		status   registry.Status
		services []registry.Service
		want     string
	}{
		{"nothing loaded", registry.Status{}, nil, "all stale incomplete=a incomplete=b a=0,incomplete b=0,incomplete"},
		{"loaded", loaded, []registry.Service{a, b}, "a=1 b=1"},
		{"one stale service", loaded, []registry.Service{staleB}, "a=1 b=1,stale"},
		{"it recovers", loaded, []registry.Service{b}, "a=1 b=1"},
		{"a denied namespace", registry.Status{Loaded: true, Scope: registry.Scope{Denied: []string{"a", "c"}}}, nil, "all incomplete=a a=1 b=1"},
		{"a service leaves it", registry.Status{Loaded: true, Scope: registry.Scope{Denied: []string{"a", "c"}}}, []registry.Service{{Key: a.Key}}, "incomplete=a a=0 b=1"},
		{"it returns", loaded, []registry.Service{a}, "all a=1 b=1"},
		{"an outage", outage, nil, "stale a=1,stale b=1,stale"},
		{"one is gone", loaded, []registry.Service{{Key: b.Key}}, "a=1 b=0"},
	} {
		store.Update(registry.Update{Status: step.status, Services: step.services}, false)
		if got := describe(f.next(live.Current(), nil), a.Key, b.Key); got != step.want {
			t.Errorf("%s: got %q, want %q", step.what, got, step.want)
		}
	}
}

func describe(update publish.ServiceUpdate, keys ...registry.Key) string {
	when := func(is bool, text string) string { return map[bool]string{true: text}[is] }
	words := []string{when(update.AllChanged, "all"), when(update.Stale != "", "stale")}
	for _, namespace := range slices.Sorted(maps.Keys(update.Incomplete)) {
		words = append(words, "incomplete="+namespace)
	}
	for _, key := range keys {
		service := update.Read(key)
		words = append(words, fmt.Sprintf("%s=%d%s%s", key.Namespace, len(service.Instances), when(service.Stale, ",stale"), when(service.Incomplete, ",incomplete")))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

type failingPort int

func (failingPort) Track(registry.Key, registry.Registrations, bool) {}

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
	web := registry.Service{Key: registry.Key{Namespace: "a", Service: "web"}, Registrations: registry.RegistrationsOf(
		registry.Registration{ID: "1", Node: "there", Address: "172.26.64.2", Port: 80, Tags: tags},
		registry.Registration{ID: "2", Node: "there", Address: "172.26.64.3", Port: 81, Tags: tags},
	)}
	store.Update(registry.Update{Status: registry.Status{Loaded: true}, Services: []registry.Service{web}}, false)

	unhealthy := map[uint16]bool{}
	for _, instance := range read(view.NewLive(&stanza.Options, []*catalog.Store{store}).Current(), web.Key).Instances {
		unhealthy[instance.Port] = instance.Unhealthy
	}
	if want := map[uint16]bool{80: false, 81: true}; !maps.Equal(unhealthy, want) {
		t.Errorf("unhealthy by port: got %v, want %v", unhealthy, want)
	}
}
