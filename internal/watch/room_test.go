package watch

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/peers/replica"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const smallShare = 200 << 10

// cramped is a story with little memory. It fails if more is ever served than fits.
func cramped(t *testing.T, tell func(w *world)) {
	t.Helper()
	story(t, func(w *world) {
		w.memory, w.altersServices = memory.Open(memory.Records, smallShare, w), true
		w.t.Cleanup(w.memory.Close)
		w.observe = func() {
			if dump := (registry.Dump{Services: slices.Collect(maps.Values(w.delivered))}); dump.Size() > smallShare {
				w.t.Errorf("%d bytes are served", dump.Size())
			}
		}
		tell(w)
	})
}

func (w *world) fill(namespace string, services, instances int) {
	for i := range services {
		w.Set(namespace, fmt.Sprint("svc-", i), slices.Repeat([]registry.Registration{{Address: "10.0.0.1", Port: 80}}, instances)...)
	}
}

func (w *world) servedIn(namespace string) (services int) {
	for key, service := range w.delivered {
		if key.Namespace == namespace && service.Registrations.Len() > 0 {
			services++
		}
	}
	return services
}

func TestANamespaceThatGrowsPastItsRoomHurtsOnlyItself(t *testing.T) {
	cramped(t, func(w *world) {
		w.fill("greedy", 10, 2)
		w.startAndSettle()
		for i := range 1000 {
			w.set(fmt.Sprint("greedy/more-", i), 2)
		}
		w.set("prod/new", 3)
		w.within(5*time.Second, w.current)
		w.expect(w.covers("greedy", false))
		w.expect(w.covers("prod", true))
		for i := range 10 {
			w.expect(w.has(fmt.Sprint("greedy/svc-", i), 2))
		}
		w.expectLog("Loaded", `Out of memory for records (0.1953 MiB): the namespace "greedy"`)
		w.pass(time.Minute)
		w.expectCost("service", 0, func() { w.pass(2 * time.Minute) })

		// What did not fit comes when others go, and no name is denied on the way.
		w.observe = func() {
			if w.status.Scope.Covers("greedy") && w.delivered[parseKey("greedy/more-999")].Gone() {
				w.t.Error("a service that exists is denied")
			}
		}
		for i := range 950 {
			w.set(fmt.Sprint("greedy/more-", i), 0)
		}
		w.within(time.Minute, w.covers("greedy", true))
		w.within(time.Second, w.current)
	})
}

func TestAServiceOfALargeNamespaceReturnsAfterAnotherHasFilledTheShare(t *testing.T) {
	cramped(t, func(w *world) {
		w.fill("large", 75, 2)
		w.startAndSettle()
		w.fill("greedy", 300, 2)
		w.pass(time.Minute)
		w.expect(w.covers("greedy", false))
		w.fill("large", 1, 0)
		w.pass(time.Minute)
		w.fill("large", 1, 2)
		w.within(time.Minute, w.has("large/svc-0", 2))
	})
}

func TestAServiceThatOutgrowsTheRoomKeepsItsLiveInstancesAndLosesItsDead(t *testing.T) {
	cramped(t, func(w *world) {
		w.set("prod/api", 3)
		w.startAndSettle()
		key := parseKey("prod/api")
		old := w.Services()[key]
		grown := slices.Repeat([]registry.Registration{{Address: "10.1.0.1", Port: 80}}, 2000)
		for i := range grown {
			grown[i].ID = fmt.Sprint("_a-sorts-first-", i)
		}
		w.Set("prod", "api", append(grown, old[1:]...)...)
		w.within(time.Second, w.covers("prod", false))
		w.expect(func() error {
			got := w.delivered[key].Registrations.Slice()
			if len(got) < 100 || slices.ContainsFunc(got, old[0].Equal) || !same(got[len(got)-2:], old[1:]) {
				return fmt.Errorf("%d instances, which end in %v", len(got), got[len(got)-2:])
			}
			return nil
		})
		w.set("prod/api", 5)
		w.within(time.Second, w.covers("prod", true))
		w.expect(w.current)
	})
}

func TestAtAStartTheLargestNamespaceLosesWhateverItsShape(t *testing.T) {
	for name, shape := range map[string][2]int{"many small services": {2000, 1}, "a few large ones": {12, 50}} {
		t.Run(name, func(t *testing.T) {
			cramped(t, func(w *world) {
				w.fill("greedy", shape[0], shape[1])
				w.fill("modest", 20, 5)
				w.start()
				w.within(time.Second, w.current)
				w.expect(w.covers("modest", true))
				w.expect(w.covers("greedy", false))
				w.within(time.Minute, func() error {
					if served := w.servedIn("greedy") * shape[1]; served < 50 {
						return fmt.Errorf("only %d of its instances are served", served)
					}
					return nil
				})
			})
		})
	}
}

func TestAListWithTooManyNamesDropsNoneThatIsServed(t *testing.T) {
	cramped(t, func(w *world) {
		w.replies = memory.Open(memory.Replies, 30<<10, w)
		defer w.replies.Close()
		w.startAndSettle()
		w.fill("prod", 2000, 1)
		w.pass(2 * time.Minute)
		w.expect(w.current)
		w.expect(w.has("prod/api", 1))
		w.expect(w.covers("prod", false))
		// The next list may admit a few more names. To read all again would take over 100.
		w.expectCost("service", 50, func() {
			w.set("default/web", 3)
			w.expect(w.current)
			w.pass(3 * time.Second)
		})
		w.set("prod/api", 0)
		w.expect(w.has("prod/api", 0))
	})
}

func liveBytes() int {
	runtime.GC() // Pools are emptied by the second.
	return int(liveHeap() * (1 << 20))
}

type quiet struct{ registry.Logger }

func (quiet) Infof(string, ...any)    {}
func (quiet) Warningf(string, ...any) {}

func TestAtSizeTheCountIsWhatTheHeapHolds(t *testing.T) {
	numbered := func(format string, count, from int) (texts []string) {
		for i := range count {
			texts = append(texts, fmt.Sprintf(format, from*count+i))
		}
		return texts
	}
	for name, shape := range map[string]struct {
		services, instances int
		alter               func(r *registry.Registration, n int)
	}{
		"one instance":      {3000, 1, func(*registry.Registration, int) {}},
		"two instances":     {2000, 2, func(r *registry.Registration, _ int) { r.Tags = []string{"a", "b"} }},
		"large services":    {10, 600, func(r *registry.Registration, _ int) { r.Tags = []string{"a", "b"} }},
		"tags of their own": {100, 2, func(r *registry.Registration, n int) { r.Tags = numbered("tag-%d", 100, n) }},
		"tags for a proxy":  {1000, 2, func(r *registry.Registration, n int) { r.Tags = numbered("proxy.rule=Host(`%040d`)", 10, n/2) }},
		"hostnames":         {1000, 2, func(r *registry.Registration, n int) { r.Address = fmt.Sprintf("host-%d.example.com", n+1000) }},
	} {
		cluster := nomadtest.NewCluster()
		for s := range shape.services {
			instances := make([]registry.Registration, shape.instances)
			for i := range instances {
				n := s*shape.instances + i
				instances[i] = registry.Registration{Address: fmt.Sprintf("10.0.%d.%d", n%500/250, n%250), Port: 20000 + n, Node: fmt.Sprintf("%036d", n%500)}
				shape.alter(&instances[i], n)
			}
			cluster.Set("default", fmt.Sprint("service-", s), instances...)
		}
		held, size := weigh(t, cluster)
		t.Logf("%s: the heap holds %d bytes for a size of %d", name, held, size)
		if ratio := float64(held) / float64(size); ratio > 1.1 || ratio < 0.7 {
			t.Errorf("%s: the heap holds %.2f times the size", name, ratio)
		}
	}
}

// weigh returns what a watcher, its store and a replica hold, and the size that they count.
func weigh(t *testing.T, cluster *nomadtest.Cluster) (held, size int) {
	t.Helper()
	agent := cluster.NewAgent()
	defer agent.Close()
	client, err := nomadapi.New(nomadapi.Connection{Addresses: []string{agent.URL}}, nomadapi.Options{Dial: cluster.Dial})
	if err != nil {
		t.Fatal(err)
	}
	before := liveBytes()
	resolver := hostnames.New(hostnames.Options{})
	store := catalog.NewStore(catalog.Inputs{Hostnames: resolver, Log: quiet{}})
	watcher := New(Options{Client: client, ObserveSync: func(SyncKind, time.Duration) {}, Log: quiet{}})
	forPeers := replica.New(registry.Dump{})
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	watcher.Run(ctx, func(update registry.Update) {
		forPeers.Apply(update)
		if store.Update(update, true); update.Status.Synced {
			cancel()
		}
	})
	cancel()
	client.Close()
	snapshot := store.Snapshot()
	for key := range snapshot.Services {
		// This gives a large service an index of its tags, and the set of its instances.
		if snapshot.CountsOf(key).Instances[catalog.Served] > 2 {
			snapshot.Find(&names.Selector{Namespace: key.Namespace, Service: key.Service, Tag: "a"}, catalog.Place{})
		}
	}
	const resolvedName = 1280 // Which has a share of its own.
	held = liveBytes() - before - resolvedName*resolver.Stats().Names
	runtime.KeepAlive(watcher)
	runtime.KeepAlive(store)
	runtime.KeepAlive(forPeers)
	runtime.KeepAlive(cluster)
	return held, snapshot.Size
}
