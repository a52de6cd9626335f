package status_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/coredns/caddy"
	"github.com/go-json-experiment/json"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/missing"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/status/web"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// share is the page's in the shipped job.
var share = memory.Limit(256 << 20).Share(memory.StatusPage)

// world is a stanza whose record set the test fills. Its checks go by the instance's address.
type world struct {
	*status.Source
	t      testing.TB
	store  *catalog.Store
	memory *memory.Account
	page   *web.Server

	mu     sync.Mutex
	checks map[string]registry.Withholding
	log    []string
}

var loaded = registry.Status{Loaded: true, Synced: true, NodesLoaded: true, Index: 7}

const (
	privateTag = "private-tag"
	nodeID     = "11111111-0000-4000-8000-000000000001"
)

func newWorld(t testing.TB, options ...string) *world {
	parsed, err := config.Parse(caddy.NewTestController("dns", "nomad nomad {\nexplain\n"+strings.Join(options, "\n")+"\n}"))
	if err != nil {
		t.Fatal(err)
	}
	w := &world{t: t, checks: map[string]registry.Withholding{}}
	w.memory = memory.Open(memory.StatusPage, share, w)
	t.Cleanup(w.memory.Close)
	resolver := hostnames.New(hostnames.Options{Servers: []string{"127.0.0.1:1"}})
	w.store = catalog.NewStore(catalog.Inputs{Health: w, Hostnames: resolver, Zones: parsed.Zones, Log: w})
	w.store.Update(registry.Update{Nodes: []registry.Node{{ID: nodeID, Name: "worker-1", Address: "10.9.0.1"}}, Status: loaded}, false)
	w.Source = &status.Source{
		Options: &parsed.Options, Live: view.NewLive(&parsed.Options, []*catalog.Store{w.store}), Node: nodeID,
		Clusters: []status.ClusterParts{{
			Hostnames: resolver, History: status.NewHistory(w.memory), Health: w, Missing: missing.New(missing.Options{Store: w.store, Memory: w.memory}),
		}},
	}
	w.page = web.New(web.Options{Source: w.Source, Allows: netip.Addr.IsLoopback, Memory: w.memory, Log: w})
	return w
}

func (*world) Track(registry.Key, registry.Registrations, bool) {}
func (*world) Stats() health.Stats                              { return health.Stats{} }

func (w *world) Withheld(_ registry.Key, r *registry.Registration) registry.Withholding {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.checks[r.Address]
}

func (w *world) Infof(format string, args ...any)    { w.logf("INFO "+format, args...) }
func (w *world) Warningf(format string, args ...any) { w.logf("WARNING "+format, args...) }
func (w *world) Errorf(format string, args ...any)   { w.logf("ERROR "+format, args...) }

func (w *world) logf(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log = append(w.log, fmt.Sprintf(format, args...))
}

func (w *world) takeLog() (lines []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	lines, w.log = w.log, nil
	return lines
}

var failing = registry.Withholding{Reason: "a check is failing, says node " + nodeID + ": homepage", Check: "homepage", By: nodeID}

// check sets what health says of the instances at some addresses.
func (w *world) check(result registry.Withholding, addresses ...string) {
	w.mu.Lock()
	for _, address := range addresses {
		w.checks[address] = result
	}
	w.mu.Unlock()
	w.store.Refresh(slices.Collect(w.store.Snapshot().Services))
}

// service takes "namespace/name".
func service(name string, addresses ...string) registry.Service {
	namespace, name, _ := strings.Cut(name, "/")
	s := registry.Service{Key: registry.Key{Namespace: namespace, Service: name}}
	for _, address := range addresses {
		s.Registrations = registry.RegistrationsOf(append(s.Registrations.Slice(), registry.Registration{
			ID: name + address, Job: name, Alloc: "aaaaaaaa-1", Node: nodeID, Datacenter: "dc1", Address: address, Port: 80, Tags: []string{privateTag},
		})...)
	}
	return s
}

// services numbers them from 0, in the order of their names.
func services(namespace string, count int, addresses ...string) (list []registry.Service) {
	for i := range count {
		list = append(list, service(fmt.Sprintf("%s/s%05d", namespace, i), addresses...))
	}
	return list
}

func (w *world) put(services ...registry.Service) {
	w.store.Update(registry.Update{Services: services, Status: loaded}, false)
}

func (w *world) request(method, host, client, path string) *httptest.ResponseRecorder {
	r, reply := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	r.Host, r.RemoteAddr = host, client
	w.page.ServeHTTP(reply, r)
	return reply
}

func (w *world) get(path string, code int) string {
	w.t.Helper()
	reply := w.request(http.MethodGet, "127.0.0.1:8053", "127.0.0.1:1", path)
	if reply.Code != code {
		w.t.Errorf("%s has the status %d, want %d:\n%s", path, reply.Code, code, reply.Body)
	}
	return reply.Body.String()
}

func getJSON[T any](w *world, path string) (data T) {
	w.t.Helper()
	if err := json.Unmarshal([]byte(w.get("/api/v1/"+path, http.StatusOK)), &data); err != nil {
		w.t.Fatal(err)
	}
	return data
}

func wantText(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
