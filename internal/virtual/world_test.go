package virtual

import (
	"cmp"
	"context"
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
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const thisNode = "node-1"

var testRange = netip.MustParsePrefix("10.64.0.0/10")

// partsOf reads "[TAG.]SERVICE[@NAMESPACE]".
func partsOf(text string) view.VirtualName {
	text, namespace, _ := strings.Cut(text, "@")
	tag, service, tagged := strings.Cut(text, ".")
	if !tagged {
		tag, service = "", tag
	}
	return view.VirtualName{Key: registry.Key{Namespace: cmp.Or(namespace, "default"), Service: service}, Tag: tag}
}

func called(text string) name { return nameOf(partsOf(text)) }

func firstCandidate(text string) address { return called(text).candidates(testRange)[0] }

func targetAt(endpoint string) target { return targetOf(netip.MustParseAddrPort(endpoint)) }

// instance reads "ADDRESS:PORT [TAG...]". The words local, newer, alloc=ID and label=PORT-LABEL are not tags.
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
		case strings.HasPrefix(word, "label="):
			r.ID = fmt.Sprintf("_nomad-task-%s-group-main-db-%s", r.Alloc, word[len("label="):])
		case word == "newer":
			r.Created++
		case word == "local":
			r.Node = thisNode
		default:
			r.Tags = append(r.Tags, word)
		}
	}
	return r
}

func serviceOf(name string, instances ...string) registry.Service {
	s := registry.Service{Key: partsOf(name).Key}
	for _, text := range instances {
		s.Registrations = registry.RegistrationsOf(append(s.Registrations.Slice(), instance(text))...)
	}
	return s
}

// shares writes routes as "PORT: ENDPOINT*SLOTS ...; ...".
func shares(all routes) string {
	var ports []string
	for _, route := range all {
		counts := map[string]int{}
		for _, slot := range route.slots {
			counts[slot.endpoint().String()]++
		}
		words := []string{fmt.Sprint(route.port.number, map[uint8]string{tcp: "/tcp", udp: "/udp"}[route.port.protocol], ":")}
		for _, endpoint := range slices.Sorted(maps.Keys(counts)) {
			words = append(words, fmt.Sprintf("%s*%d", endpoint, counts[endpoint]))
		}
		ports = append(ports, strings.Join(words, " "))
	}
	return strings.Join(ports, "; ")
}

// world is a real store and view.
type world struct {
	t      testing.TB
	stores []*catalog.Store
	live   *view.Live
	zones  names.Zones
	// These are for the next Router.
	memory      *memory.Account
	holdersFile string

	mu     sync.Mutex
	logged []string
}

func newWorld(t testing.TB, options string) *world {
	stanza, err := config.Parse(caddy.NewTestController("dns", "nomad nomad 10.in-addr.arpa {\n"+options+"\n}"))
	if err != nil {
		t.Fatal(err)
	}
	w := &world{t: t, zones: stanza.Zones}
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
		Range: prefix, Node: thisNode, Memory: w.memory, HoldersFile: w.holdersFile, Live: w.live, Log: w,
		ObserveWrite: func(WriteKind, time.Duration, error) {},
	}, k)
	w.live.SetVirtual(r)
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

// limit gives the next Router so many bytes.
func (w *world) limit(bytes int) {
	w.memory = memory.Open(memory.Virtual, bytes, w)
	w.t.Cleanup(w.memory.Close)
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
