package publish_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	origin = "example.test."
	www    = "www." + origin
	beat   = time.Minute
	expire = 10 * time.Minute
)

var errDown = errors.New("connection refused")

// world is a primary and its publishers, under controlled time.
type world struct {
	*testing.T
	primary publishtest.Primary
	connect func() publish.Provider
	add     func(lines ...string)
	// promptly is how soon a change must show.
	promptly time.Duration
}

func story(t *testing.T, tell func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, promptly: 2 * time.Second}
		w.connect, w.add = func() publish.Provider { return &publishtest.Client{Primary: &w.primary} }, w.primary.Add
		tell(w)
	})
}

// member is one server, and its link to the primary.
type member struct {
	*publish.Publisher
	client publish.Provider
	// predecessor is the one that it replaces in a reload, and desired what it was last told.
	predecessor *member
	desired     []string
	// pause ends Run, and stop also gives up the lease.
	pause, stop func()

	down, readOnly, ineligible atomic.Bool
	promptly, latency          time.Duration
	// around runs each request, if it is set before the start.
	around func(request func() error) error

	mu  sync.Mutex
	log []string
}

func (m *member) request(blocked bool, request func() error) error {
	time.Sleep(time.Millisecond)
	switch {
	case blocked:
		return errDown
	case m.around != nil:
		return m.around(request)
	}
	return request()
}

func (m *member) Limits() publish.Limits { return m.client.Limits() }

func (m *member) Read(ctx context.Context, query publish.Query, to publish.Receiver) error {
	time.Sleep(m.latency)
	if err := m.request(m.down.Load(), func() error { return nil }); err != nil {
		return err
	}
	return m.client.Read(ctx, query, to)
}

func (m *member) Write(ctx context.Context, update publish.Update) error {
	time.Sleep(m.latency)
	return m.request(m.down.Load() || m.readOnly.Load(), func() error { return m.client.Write(ctx, update) })
}

func (m *member) Infof(format string, args ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.log = append(m.log, fmt.Sprintf(format, args...))
}

func (m *member) Warningf(format string, args ...any) { m.Infof(format, args...) }
func (m *member) Errorf(format string, args ...any)   { m.Infof(format, args...) }

func (m *member) logged(text string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Count(strings.Join(m.log, "\n"), text)
}

func (m *member) crash() {
	m.down.Store(true)
	m.stop()
}

func (w *world) start(owner string, edits ...func(*member, *publish.Options)) *member {
	m := &member{client: w.connect(), promptly: w.promptly}
	options := publish.Options{
		Settings: publish.Settings{
			Zone: origin, Owner: owner, TTL: 30, Heartbeat: beat, Expire: expire,
			Allow: []publish.Rule{{Namespace: "default", Pattern: "*"}},
		},
		Provider: m, Log: m, Eligible: func() bool { return !m.ineligible.Load() },
	}
	for _, edit := range edits {
		edit(m, &options)
	}
	m.Publisher = publish.New(options)
	if m.predecessor != nil {
		m.Update(listing(m.predecessor.desired...))
		m.predecessor.pause()
		m.Inherit(m.predecessor.Publisher)
	}
	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	m.pause = func() {
		cancel()
		running.Wait()
	}
	m.stop = func() {
		m.pause()
		m.Release()
	}
	w.Cleanup(m.pause)
	return m
}

// listing reads "[namespace/service:]name address [tag...]". The name is relative, and an "!" after
// the address marks it unhealthy. A line "namespace/service: stale" or "incomplete" says that of a service.
func listing(lines ...string) publish.ServiceUpdate {
	services := map[registry.Key]publish.Service{}
	for _, line := range lines {
		fields := strings.Fields(line)
		id, name, hasID := strings.Cut(fields[0], ":")
		if !hasID {
			id, name = "", id
		}
		var key registry.Key
		key.Namespace, key.Service, _ = strings.Cut(cmp.Or(id, "default/web"), "/")
		service := services[key]
		if name == "" {
			service.Stale, service.Incomplete = fields[1] == "stale", fields[1] == "incomplete"
		} else {
			address, unhealthy := strings.CutSuffix(fields[1], "!")
			service.Instances = append(service.Instances, publish.Instance{
				Registration: &registry.Registration{Tags: append(fields[2:], "dns.publish="+strings.TrimPrefix(name+"."+origin, "@."))},
				IP:           netip.MustParseAddr(address), Port: 80, Priority: 1, Weight: 1, Unhealthy: unhealthy,
			})
		}
		services[key] = service
	}
	return publish.ServiceUpdate{Services: maps.Keys(services), Read: func(key registry.Key) publish.Service { return services[key] }, AllChanged: true}
}

func stale(update publish.ServiceUpdate) publish.ServiceUpdate {
	update.Stale = "no contact"
	return update
}

func incomplete(namespace string, update publish.ServiceUpdate) publish.ServiceUpdate {
	update.Incomplete = map[string]string{namespace: "unread"}
	return update
}

func allowAll(_ *member, o *publish.Options) {
	o.Allow = []publish.Rule{{Namespace: publish.AnyNamespace, Pattern: "*"}}
}

// want gives a server its instances, and waits as long as that may take to show.
func (m *member) want(lines ...string) *member {
	m.desired = lines
	return m.tell(listing(lines...))
}

func (m *member) tell(update publish.ServiceUpdate) *member {
	m.Update(update)
	time.Sleep(m.promptly)
	return m
}

func numbered(format string, count int) []string {
	lines := make([]string, count)
	for i := range lines {
		lines[i] = fmt.Sprintf(format, i+1)
	}
	return lines
}

func (w *world) expect(name string, rrtype publish.Type, want ...string) {
	w.Helper()
	if got := w.primary.Get(name, rrtype).Data; !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		w.Errorf("%s %s: got %q, want %q", name, rrtype, got, want)
	}
}

func (w *world) expectStatus(m *member, want string) {
	w.Helper()
	if status := strings.Join(m.Status().Lines(), "\n"); !strings.Contains(status, want) {
		w.Errorf("the status lacks %q:\n%.900s", want, status)
	}
}

// expectNoRemovals looks at the whole history, so that it also sees an address that came back.
func (w *world) expectNoRemovals() {
	w.Helper()
	for _, record := range w.primary.Journal() {
		if record.Removed && !strings.Contains(record.Name, "._nomad.") {
			w.Errorf("%s lost %v", record.Name, record.Value)
		}
	}
}
