package virtual

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coredns/caddy"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const thisNode = "node-1"

var testRange = netip.MustParsePrefix("10.64.0.0/10")

func keyOf(name string) registry.Key { return registry.Key{Namespace: "default", Service: name} }

// instance reads "ADDRESS:PORT [TAG...]". The words local and alloc=ID are not tags.
func instance(text string) registry.Registration {
	words := strings.Fields(text)
	r := registry.Registration{ID: text, Alloc: words[0], Node: "node-2", Created: 1}
	colon := strings.LastIndexByte(words[0], ':')
	r.Address = words[0][:colon]
	_, _ = fmt.Sscan(words[0][colon+1:], &r.Port)
	for _, word := range words[1:] {
		switch alloc, isAlloc := strings.CutPrefix(word, "alloc="); {
		case isAlloc:
			r.Alloc = alloc
		case word == "local":
			r.Node = thisNode
		default:
			r.Tags = append(r.Tags, word)
		}
	}
	return r
}

func serviceOf(name string, instances ...string) registry.Service {
	s := registry.Service{Key: keyOf(name)}
	for _, text := range instances {
		s.Registrations = append(s.Registrations, instance(text))
	}
	return s
}

// shares writes routes as "PORT: ENDPOINT*SLOTS ...; ...".
func shares(all routes) string {
	var ports []string
	for _, port := range slices.Sorted(maps.Keys(all)) {
		counts := map[string]int{}
		for _, slot := range all[port] {
			counts[slot.endpoint.String()]++
		}
		words := []string{fmt.Sprint(port, ":")}
		for _, endpoint := range slices.Sorted(maps.Keys(counts)) {
			words = append(words, fmt.Sprintf("%s*%d", endpoint, counts[endpoint]))
		}
		ports = append(ports, strings.Join(words, " "))
	}
	return strings.Join(ports, "; ")
}

// world is a real store and view, with a Nomad that knows only networks.
type world struct {
	t      *testing.T
	stores []*catalog.Store
	live   *view.Live

	mu       sync.Mutex
	networks map[string]nomadapi.Network
	reads    int
	logged   []string
}

func newWorld(t *testing.T, options string) *world {
	stanza, err := config.Parse(caddy.NewTestController("dns", "nomad {\n"+options+"\n}"))
	if err != nil {
		t.Fatal(err)
	}
	w := &world{t: t, networks: map[string]nomadapi.Network{}}
	for range stanza.Clusters {
		w.stores = append(w.stores, catalog.NewStore(catalog.Inputs{Hostnames: hostnames.New(hostnames.Options{}), Log: w}))
	}
	w.live = view.NewLive(&stanza.Options, w.stores)
	return w
}

var current = registry.Status{Loaded: true, Synced: true}

func (w *world) register(services ...registry.Service) {
	w.stores[0].Update(registry.Update{Services: services, Status: current}, false)
}

// start runs a Router until stop is called or the test ends.
func (w *world) start(k kernel, prefix netip.Prefix) (r *Router, stop func()) {
	r = newRouter(Options{
		Range: prefix, Node: thisNode, Networks: w, Live: w.live, Log: w,
		ObserveWrite: func(WriteKind, time.Duration, error) {},
	}, k)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	w.t.Cleanup(stop)
	return r, stop
}

func (w *world) setNetwork(alloc string, network nomadapi.Network) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.networks[alloc] = network
}

func bridged(outside, inside string) nomadapi.Network {
	return nomadapi.Network{
		Ports:   map[netip.AddrPort]netip.AddrPort{netip.MustParseAddrPort(outside): netip.MustParseAddrPort(inside)},
		Created: time.Now(), Modified: time.Now(),
	}
}

func (w *world) Network(_ context.Context, alloc string) (nomadapi.Network, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reads++
	network, found := w.networks[alloc]
	if !found {
		return network, errors.New("no path to the servers")
	}
	return network, nil
}

func (w *world) Infof(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.logged = append(w.logged, fmt.Sprintf(format, args...))
}

func (w *world) Warningf(format string, args ...any) { w.Infof(format, args...) }
func (w *world) Errorf(format string, args ...any)   { w.Infof(format, args...) }

func (w *world) countLogged(text string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Count(strings.Join(w.logged, "\n"), text)
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
