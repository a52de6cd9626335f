package view_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// The look-up is tested through the handler, in the root package.

func newLive(t *testing.T) (*view.Live, *catalog.Store) {
	stanza, err := config.Parse(caddy.NewTestController("dns", "nomad {\nmax_stale 1m\n}"))
	if err != nil {
		t.Fatal(err)
	}
	store := catalog.NewStore(catalog.Inputs{Hostnames: hostnames.New(hostnames.Options{}), Log: clog.NewWithPlugin("test")})
	return view.NewLive(&stanza.Options, []*catalog.Store{store}), store
}

func serviceIn(namespace string) registry.Service {
	return registry.Service{Key: registry.Key{Namespace: namespace, Service: "web"}, Registrations: registry.RegistrationsOf(registry.Registration{Address: "10.0.0.1"})}
}

func TestListingSaysWhenItIsIncomplete(t *testing.T) {
	loaded, unread := registry.Status{Loaded: true}, registry.Service{Key: serviceIn("b").Key, Unread: true}
	expired := serviceIn("b")
	expired.StaleSince = time.Now().Add(-time.Hour)
	for name, row := range map[string]struct {
		update registry.Update
		// complete is for everything, for a service in the namespace a, and for one in b.
		complete [3]bool
	}{
		"current":         {registry.Update{Status: loaded}, [3]bool{true, true, true}},
		"not loaded":      {registry.Update{}, [3]bool{}},
		"expired":         {registry.Update{Status: registry.Status{Loaded: true, StaleSince: expired.StaleSince}}, [3]bool{}},
		"b is denied":     {registry.Update{Status: registry.Status{Loaded: true, Scope: registry.Scope{Denied: []string{"b"}}}}, [3]bool{1: true}},
		"a alone is read": {registry.Update{Status: registry.Status{Loaded: true, Scope: registry.Scope{Partial: true, Readable: []string{"a"}}}}, [3]bool{1: true}},
		"b is unread":     {registry.Update{Status: loaded, Services: []registry.Service{unread}}, [3]bool{1: true}},
		"b has expired":   {registry.Update{Status: loaded, Services: []registry.Service{expired}}, [3]bool{1: true}},
	} {
		live, store := newLive(t)
		store.Update(row.update, false)
		for i, selector := range []names.Selector{{}, {Namespace: "a", Service: "web"}, {Namespace: "b", Service: "web"}} {
			if reason := live.Current().List(view.HomeIndex, selector).Incomplete; (reason == nil) != row.complete[i] {
				t.Errorf("%s, %+v: incomplete is %v", name, selector, reason)
			}
		}
	}
}

func TestChangesComeFromTheStoreAndFromTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		live, store := newLive(t)
		zone := names.NewZone(names.DefaultZone, "default")
		began, seen := time.Now(), make(chan string, 10)
		go func() {
			for v, changed := range live.Changes(t.Context()) {
				var result view.Result
				v.Find(&result, &zone, "web.service.a.nomad.", true)
				seen <- fmt.Sprint(time.Since(began), changed, result.Presence == view.Present)
			}
		}()
		time.Sleep(time.Second)
		web := serviceIn("a")
		web.StaleSince = time.Now()
		store.Update(registry.Update{Services: []registry.Service{web}, Status: registry.Status{Loaded: true}}, false)
		time.Sleep(time.Hour)
		var got []string
		for len(seen) > 0 {
			got = append(got, <-seen)
		}
		if want := []string{"0s [] false", "1s [{a web}] true", "29.5s [] true", "1m1s [] false"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

// A reader that saw "loaded" before the services that loaded it would take them for absent.
func TestChangesNameEveryServiceThatTheirViewHas(t *testing.T) {
	const services = 3000
	live, store := newLive(t)
	named, started := map[registry.Key]bool{}, false
	for v, changed := range live.Changes(t.Context()) {
		if !started {
			started = true
			go func() {
				for i := range services {
					store.Update(registry.Update{Services: []registry.Service{serviceIn(fmt.Sprint("n", i))}}, false)
				}
			}()
		}
		for _, key := range changed {
			named[key] = true
		}
		if has := v.Home().Counts.Services; has != len(named) {
			t.Fatalf("the view has %d services, and %d were named", has, len(named))
		}
		if len(named) == services {
			return
		}
	}
}
