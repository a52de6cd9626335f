package watch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const secret = "5ecre7-0000-4000-8000-70ce70ce70ce"

type services = map[registry.Key][]registry.Registration

// world is a watcher and a fake Nomad under controlled time. Whatever the story,
// it fails the test if the watcher delivers something untrue, shows the token,
// or leaves a goroutine or a connection behind.
type world struct {
	*nomadtest.Cluster
	t      *testing.T
	agent  *nomadtest.Agent
	agents []*nomadtest.Agent
	// Until start, a story may change these.
	selection  registry.Selection
	seed       registry.Dump
	connection nomadapi.Connection
	memory     *memory.Account
	replies    *memory.Account
	// patchesAll makes every service count as large.
	patchesAll bool
	// altersServices allows the watcher to deliver less of a service than Nomad has.
	altersServices bool

	mu          sync.Mutex
	delivered   map[registry.Key]registry.Service
	status      registry.Status
	nodes       map[string]registry.Node
	nodeUpdates int
	// history holds each state that a service has had since the one last delivered.
	history map[registry.Key][][]registry.Registration
	// observe, if set, sees the world after each publication, with the lock held.
	observe func()
	log     []string
	syncs   []SyncKind
}

// story runs a test in a world that has the services web and db, and api in the
// namespace prod. The watcher is not started yet.
func story(t *testing.T, tell func(w *world)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Second) }) // A slowed request may still be asleep in the fake.
		w := &world{
			Cluster: nomadtest.NewCluster(), t: t, connection: nomadapi.Connection{Token: secret},
			delivered: map[registry.Key]registry.Service{}, history: map[registry.Key][][]registry.Registration{},
			nodes: map[string]registry.Node{},
		}
		w.agent = w.addAgent()
		w.populate()
		tell(w)
	})
}

// running is story with the watcher started, current and at rest.
func running(t *testing.T, tell func(w *world)) {
	t.Helper()
	story(t, func(w *world) {
		w.startAndSettle()
		tell(w)
	})
}

func (w *world) populate() {
	w.set("default/web", 2)
	w.set("default/db", 1)
	w.set("prod/api", 1)
}

func (w *world) addAgent() *nomadtest.Agent {
	agent := w.NewAgent()
	w.t.Cleanup(agent.Close)
	w.agents, w.connection.Addresses = append(w.agents, agent), append(w.connection.Addresses, agent.URL)
	return agent
}

func (w *world) start() {
	w.t.Helper()
	client, err := nomadapi.New(w.connection, nomadapi.Options{Dial: w.Dial, Memory: w.replies})
	if err != nil {
		w.t.Fatal(err)
	}
	w.status = w.seed.Status
	for _, service := range w.seed.Services {
		w.delivered[service.Key] = service
	}
	for _, node := range w.seed.Nodes {
		w.nodes[node.ID] = node
	}
	for key, registrations := range w.Services() {
		w.history[key] = [][]registry.Registration{registrations}
	}
	watcher := New(Options{Selection: w.selection, Client: client, Seed: w.seed, ObserveSync: w.synced, Memory: w.memory, Log: w})
	if w.patchesAll {
		watcher.patches.least = 1
	}
	ctx, cancel := context.WithCancel(context.Background())
	var run sync.WaitGroup
	run.Go(func() { watcher.Run(ctx, w.onUpdate) })
	w.t.Cleanup(func() {
		cancel()
		run.Wait()
		client.Close()
		synctest.Wait()
		for _, agent := range w.agents {
			if open, peak := agent.Connections(); open > 0 || peak > 10 {
				w.t.Errorf("%d connections are left open, and there were %d at once; want 0, and at most 10", open, peak)
			}
		}
		if w.t.Failed() {
			w.t.Logf("status: %+v\nlog:\n%s", w.status, strings.Join(w.log, "\n"))
		}
	})
}

func (w *world) startAndSettle() {
	w.t.Helper()
	w.start()
	w.within(time.Second, w.current)
	w.pass(5 * time.Second)
}

func parseKey(name string) registry.Key {
	namespace, service, _ := strings.Cut(name, "/")
	return registry.Key{Namespace: namespace, Service: service}
}

// set gives "namespace/service" so many new instances.
func (w *world) set(name string, count int, tags ...string) {
	instances := make([]registry.Registration, count)
	for i := range instances {
		instances[i] = registry.Registration{Address: fmt.Sprint("10.0.0.", i+1), Port: 80, Tags: tags}
	}
	key := parseKey(name)
	w.change(func() { w.Set(key.Namespace, key.Service, instances...) })
}

// change runs something that alters Nomad's services, and notes their new states.
func (w *world) change(alter func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.Services()
	alter()
	after := w.Services()
	for _, table := range []services{before, after} {
		for key := range table {
			if w.history[key] == nil {
				w.history[key] = [][]registry.Registration{before[key]}
			}
			if states := w.history[key]; !same(states[len(states)-1], after[key]) {
				w.history[key] = append(states, after[key])
			}
		}
	}
}

func same(a, b []registry.Registration) bool {
	return slices.EqualFunc(a, b, registry.Registration.Equal)
}

// visible is what the watcher should make of a service's registrations.
func (w *world) visible(key registry.Key, registrations []registry.Registration) []registry.Registration {
	if len(registrations) > 0 && !nomadapi.Fetchable(key.Service) {
		return make([]registry.Registration, 1)
	}
	return slices.DeleteFunc(slices.Clone(registrations), func(r registry.Registration) bool {
		return w.selection.Filter != "" && !slices.ContainsFunc(r.Tags, func(tag string) bool {
			return w.selection.Filter == fmt.Sprintf("%q in Tags", tag)
		})
	})
}

// onUpdate holds the invariant: a service only moves forward through the states
// that it had in Nomad. So one that did not change is never gone or different.
func (w *world) onUpdate(update registry.Update) {
	changed, status := update.Services, update.Status
	w.mu.Lock()
	defer w.mu.Unlock()
	w.status = status
	w.checkNoToken(status.LastError + status.Problem)
	for _, service := range changed {
		key, previous := service.Key, w.delivered[service.Key]
		w.delivered[key] = service
		if service.Gone() {
			delete(w.delivered, key)
		}
		if states := w.history[key]; states != nil && !w.altersServices && !same(previous.Registrations.Slice(), service.Registrations.Slice()) {
			at := slices.IndexFunc(states, func(state []registry.Registration) bool {
				return same(w.visible(key, state), service.Registrations.Slice())
			})
			if at < 0 {
				w.t.Errorf("%v was delivered as %v, but its states are %v", key, service.Registrations, states)
			}
			w.history[key] = states[max(at, 0):]
		}
	}
	for _, node := range update.Nodes {
		w.nodeUpdates++
		w.nodes[node.ID] = node
		if node.Gone {
			delete(w.nodes, node.ID)
		}
	}
	if w.observe != nil {
		w.observe()
	}
}

func (w *world) synced(kind SyncKind, _ time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.syncs = append(w.syncs, kind)
}

func (w *world) Infof(format string, args ...any)    { w.logf("INFO "+format, args...) }
func (w *world) Warningf(format string, args ...any) { w.logf("WARNING "+format, args...) }
func (w *world) Errorf(format string, args ...any)   { w.logf("ERROR "+format, args...) }

func (w *world) logf(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	line := fmt.Sprintf(format, args...)
	w.checkNoToken(line)
	w.log = append(w.log, time.Now().Format("15:04:05.000 ")+line)
}

func (w *world) checkNoToken(text string) {
	if strings.Contains(text, secret[:6]) {
		w.t.Errorf("the token shows in %q", text)
	}
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// within waits for a condition, which runs with the lock held.
func (w *world) within(limit time.Duration, condition func() error) {
	w.t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(min(limit/50, time.Until(deadline))) {
		synctest.Wait()
		w.mu.Lock()
		err := condition()
		w.mu.Unlock()
		if err == nil {
			return
		}
		if !time.Now().Before(deadline) {
			w.t.Fatalf("after %v: %v", limit, err)
		}
	}
}

// expect checks a condition without letting any time pass.
func (w *world) expect(condition func() error) {
	w.t.Helper()
	w.within(0, condition)
}

// current is the condition that what is delivered is the truth, and says so.
func (w *world) current() error {
	if !w.status.Synced || !w.status.StaleSince.IsZero() || w.status.Problem != "" {
		return fmt.Errorf("the status is %+v, want it current", w.status)
	}
	truth := w.Services()
	for _, key := range slices.Concat(slices.Collect(maps.Keys(truth)), slices.Collect(maps.Keys(w.delivered))) {
		got, want := w.delivered[key], w.visible(key, truth[key])
		if !w.selection.Includes(key.Namespace) {
			want = nil
		} else if !w.status.Scope.Covers(key.Namespace) {
			continue
		}
		if !same(got.Registrations.Slice(), want) || got.Unread || !got.StaleSince.IsZero() {
			return fmt.Errorf("%v is %+v, want %v", key, got, want)
		}
	}
	return nil
}

func (w *world) troubled(problem string) func() error {
	return func() error {
		if w.status.StaleSince.IsZero() || w.status.Problem != problem {
			return fmt.Errorf("the status is %+v, want it stale with the problem %q", w.status, problem)
		}
		return nil
	}
}

func (w *world) notLoaded() error {
	if w.status.Loaded || len(w.delivered) > 0 {
		return fmt.Errorf("the status is %+v with %d services, want nothing loaded", w.status, len(w.delivered))
	}
	return nil
}

func (w *world) has(name string, instances int) func() error {
	return func() error {
		if got := w.delivered[parseKey(name)].Registrations.Len(); got != instances {
			return fmt.Errorf("%s has %d instances, want %d", name, got, instances)
		}
		return nil
	}
}

func (w *world) covers(namespace string, want bool) func() error {
	return func() error {
		if w.status.Scope.Covers(namespace) != want {
			return fmt.Errorf("the scope is %+v: want covering %q to be %t", w.status.Scope, namespace, want)
		}
		return nil
	}
}

// expectLog checks that the whole log is one line for each text.
func (w *world) expectLog(texts ...string) {
	w.t.Helper()
	w.expect(func() error {
		log := strings.Join(w.log, "\n")
		if len(w.log) != len(texts) || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(log, text) }) {
			return fmt.Errorf("want a log of %q", texts)
		}
		return nil
	})
}

// cost returns the requests made during something, by endpoint and as "all".
func (w *world) cost(during func()) map[string]int {
	cost := map[string]int{}
	add := func(sign int) {
		synctest.Wait()
		for _, agent := range w.agents {
			for endpoint, count := range agent.Requests() {
				cost[endpoint] += sign * count
				cost["all"] += sign * count
			}
		}
	}
	add(-1)
	during()
	add(1)
	return cost
}

func (w *world) expectCost(endpoint string, most int, during func()) {
	w.t.Helper()
	if cost := w.cost(during); cost[endpoint] > most {
		w.t.Errorf("the requests were %v, want at most %d of %q", cost, most, endpoint)
	}
}

// expectEvents checks that the event stream works: a change shows with no delay.
func (w *world) expectEvents(name string) {
	w.t.Helper()
	w.expectCost("service", 1, func() {
		w.set(name, 3)
		w.expect(w.current)
		w.pass(3 * time.Second)
	})
}
