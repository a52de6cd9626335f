// The stories shake hands thousands of times. The tests of package secret keep the default key exchange.
//go:debug tlsmlkem=0

package peers

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	firstSecret  = "first-0123456789abcdef0123456789abcdef"
	dnsJob       = "dns"
	secondSecret = "second-0123456789abcdef0123456789abcdef"
)

var dnsService = registry.Key{Namespace: "default", Service: "dns"}

// world is some peers, each with the real watch and health monitor, and a fake Nomad, under controlled time.
// Whatever the story, it fails the test if a peer publishes a state that a service never
// had or an older one than before, logs a secret, or leaves a goroutine behind.
type world struct {
	t       *testing.T
	nomad   *nomadtest.Cluster
	network *network
	secrets *variable
	// hosts is in the order of rank.
	hosts []*host
	began time.Time

	mu sync.Mutex
	// history holds each state that a service has had.
	history map[registry.Key][][]registry.Registration
	// rewound is set once Nomad itself has gone back.
	rewound bool
	log     []string
}

// story runs a test in a world with so many nodes, and the services web, db and checked. No peer runs yet.
// One with a dozen peers, or many minutes long, is too slow for the race detector: name its test TestAtSize.
func story(t *testing.T, nodes int, tell func(w *world)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, nomad: nomadtest.NewCluster(), network: newNetwork(), secrets: &variable{text: firstSecret},
			history: map[registry.Key][][]registry.Registration{}, began: time.Now(),
		}
		for i := range nodes {
			w.hosts = append(w.hosts, newHost(w, i))
		}
		slices.SortFunc(w.hosts, func(a, b *host) int { return compareHashes(a.node, b.node) })
		w.set("web", 2)
		w.set("db", 1)
		var checked []registry.Registration
		for _, h := range w.hosts {
			checked = append(checked, checkedInstance(h.node))
		}
		w.change(func() { w.nomad.Set(checkedService.Namespace, checkedService.Service, checked...) })
		defer w.end()
		tell(w)
	})
}

// running is story with a peer on each node, and all at rest.
func running(t *testing.T, nodes int, tell func(w *world)) {
	t.Helper()
	story(t, nodes, func(w *world) {
		w.startAll()
		tell(w)
	})
}

func compareHashes(a, b string) int {
	if hash(a) < hash(b) {
		return -1
	}
	return 1
}

func (w *world) registerAll() {
	for _, h := range w.hosts {
		h.registered = true
	}
	w.register()
}

func (w *world) startAll() {
	w.t.Helper()
	w.registerAll()
	for _, h := range w.hosts {
		h.start()
	}
	w.within(10*time.Second, w.isSettled)
	time.Sleep(5 * time.Second)
}

func (w *world) end() {
	w.network.heal()
	for _, h := range w.hosts {
		h.kill()
		h.agent.Close()
	}
	time.Sleep(time.Minute)
	log := strings.Join(w.lines(), "\n")
	if strings.Contains(log, "0123456789abcdef") {
		w.t.Error("a secret is in the log")
	}
	if w.t.Failed() {
		w.t.Logf("log:\n%s", log)
	}
}

func (w *world) logf(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log = append(w.log, fmt.Sprintf("%7.2f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) lines() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.log)
}

func (w *world) logged(text string) func() error {
	return func() error {
		if !slices.ContainsFunc(w.lines(), func(line string) bool { return strings.Contains(line, text) }) {
			return fmt.Errorf("nobody has logged %q", text)
		}
		return nil
	}
}

// change makes a change in Nomad, and notes the states that it brings.
func (w *world) change(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	truth := w.nomad.Services()
	for key := range truth {
		if w.history[key] == nil {
			w.history[key] = [][]registry.Registration{nil}
		}
	}
	for key, states := range w.history {
		if !isSame(states[len(states)-1], truth[key]) {
			w.history[key] = append(states, truth[key])
		}
	}
}

func isSame(a, b []registry.Registration) bool {
	return slices.EqualFunc(a, b, registry.Registration.Equal)
}

// set gives a service so many instances, of which the first stays if there is one.
func (w *world) set(name string, count int) {
	instances := make([]registry.Registration, count)
	for i := range instances {
		instances[i] = registry.Registration{Address: fmt.Sprint("10.1.0.", i%250), Port: 80, Node: w.hosts[i%len(w.hosts)].node}
	}
	held := w.nomad.Services()[registry.Key{Namespace: "default", Service: name}]
	copy(instances, held[:min(len(held), 1)])
	w.change(func() { w.nomad.Set("default", name, instances...) })
}

// register makes Nomad's list of the peers that of the hosts which are marked as registered.
func (w *world) register() {
	var instances []registry.Registration
	for _, h := range w.hosts {
		if h.registered {
			instances = append(instances, registry.Registration{
				ID: "dns-" + h.address(), Job: dnsJob, Alloc: h.node, Node: h.node, Address: h.ip, Port: h.port, Created: 1,
			})
		}
	}
	w.change(func() { w.nomad.Set(dnsService.Namespace, dnsService.Service, instances...) })
}

func (w *world) setServersDown(down bool) {
	for _, h := range w.hosts {
		h.agent.SetDown(down)
	}
}

func (w *world) live() []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return h.group == nil })
}

// within fails the test unless all the conditions hold at some moment within the limit.
func (w *world) within(limit time.Duration, conditions ...func() error) {
	w.t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(50 * time.Millisecond) {
		synctest.Wait()
		err := firstError(conditions)
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			w.t.Fatalf("after %s: %v", limit, err)
		}
	}
}

// throughout fails the test unless all the conditions hold for the whole time.
func (w *world) throughout(duration time.Duration, conditions ...func() error) {
	w.t.Helper()
	for deadline := time.Now().Add(duration); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		synctest.Wait()
		err := firstError(conditions)
		if err != nil {
			w.t.Fatal(err)
		}
	}
}

func firstError(conditions []func() error) error {
	for _, condition := range conditions {
		err := condition()
		if err != nil {
			return err
		}
	}
	return nil
}

// isSettled holds when the first three peers are the hubs, and every peer is equal to Nomad.
func (w *world) isSettled() error {
	live := w.live()
	return firstError([]func() error{w.hubsAre(live[:min(3, len(live))], live), w.areCurrent(live)})
}

// hubsAre holds when of these hosts just the hubs watch Nomad, and the others follow one of them.
func (w *world) hubsAre(hubs, among []*host) func() error {
	return func() error {
		for _, h := range among {
			status, isHub := h.group.Status(), slices.Contains(hubs, h)
			isFollowed := func(hub *host) bool { return hub.address() == status.Hub }
			if h.group.Watching() != isHub || !isHub && !slices.ContainsFunc(hubs, isFollowed) || status.Hubs != len(hubs) {
				return fmt.Errorf("%s has %v, but the hubs should be %v", h, status, hubs)
			}
		}
		return nil
	}
}

func (w *world) areCurrent(hosts []*host) func() error {
	return func() error {
		truth := w.nomad.Services()
		for _, h := range hosts {
			dump := h.dump()
			held := map[registry.Key][]registry.Registration{}
			for _, service := range dump.Services {
				held[service.Key] = service.Registrations.Slice()
			}
			if !isCurrent(dump.Status) || !maps.EqualFunc(held, truth, isSame) {
				return fmt.Errorf("%s is not equal to Nomad: it has %v and %+v", h, h.group.Status(), dump.Status)
			}
		}
		return nil
	}
}

func (w *world) areStale(hosts []*host) func() error {
	return func() error {
		for _, h := range hosts {
			status := h.dump().Status
			if status.StaleSince.IsZero() {
				return fmt.Errorf("%s is not stale", h)
			}
		}
		return nil
	}
}
