package publish_test

import (
	"context"
	"errors"
	"fmt"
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
	// promptly is how soon a change must show.
	promptly = 2 * time.Second
)

var errDown = errors.New("connection refused")

// world is a primary and its publishers, under controlled time.
type world struct {
	*testing.T
	primary publishtest.Primary
}

func story(t *testing.T, tell func(w *world)) {
	synctest.Test(t, func(t *testing.T) { tell(&world{T: t}) })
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

func (m *member) Read(ctx context.Context, whole bool) (diff publish.Diff, err error) {
	if err := m.request(m.down.Load(), func() error { return nil }); err != nil {
		return publish.Diff{}, err
	}
	return m.client.Read(ctx, whole)
}

func (m *member) Write(ctx context.Context, update publish.Update) error {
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
	m := &member{client: &publishtest.Client{Primary: &w.primary}}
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

// listing reads "name address", where the name is relative and an "!" after the address marks it unhealthy.
func listing(lines ...string) publish.ServiceUpdate {
	var instances []publish.Instance
	for _, line := range lines {
		name, address, _ := strings.Cut(line, " ")
		address, unhealthy := strings.CutSuffix(address, "!")
		instances = append(instances, publish.Instance{
			Registration: &registry.Registration{Tags: []string{"dns.publish=" + name + "." + origin}},
			IP:           netip.MustParseAddr(address), Port: 80, Priority: 1, Weight: 1, Unhealthy: unhealthy,
		})
	}
	return publish.ServiceUpdate{Services: map[registry.Key][]publish.Instance{{Namespace: "default", Service: "web"}: instances}}
}

// want gives a server its instances, and waits as long as that may take to show.
func (m *member) want(lines ...string) *member {
	m.desired = lines
	return m.tell(listing(lines...))
}

func (m *member) tell(update publish.ServiceUpdate) *member {
	m.Update(update)
	time.Sleep(promptly)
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
		w.Errorf("the status lacks %q:\n%s", want, status)
	}
}

// expectNoRemovals looks at the whole history, so that it also sees an address that came back.
func (w *world) expectNoRemovals() {
	w.Helper()
	for _, record := range w.primary.Journal() {
		if record.Removed && record.Type != publish.TXT {
			w.Errorf("%s lost %v", record.Name, record.Value)
		}
	}
}
