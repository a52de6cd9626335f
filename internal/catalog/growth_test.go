package catalog

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// largeService has its instances on two nodes, in two datacenters and in two jobs, each with a tag of its own.
func largeService(name string, size int) registry.Service {
	source, list := serviceAt(name), make([]registry.Registration, size)
	for i := range list {
		list[i] = registry.Registration{
			ID: fmt.Sprintf("%08x", i), Address: fmt.Sprintf("10.0.%d.%d", i/250, 1+i%250), Port: 80, Alloc: fmt.Sprintf("%08x-rest", i),
			Job: fmt.Sprint("job-", i%2), Node: fmt.Sprint("node-", i%2), Datacenter: fmt.Sprint("dc", i%2),
			Tags: []string{"all", fmt.Sprintf("a.b.own-%d", i)},
		}
	}
	source.Registrations = registry.RegistrationsOf(list...)
	return source
}

func TestAncestorsOnANodeAreKnownWithoutTheServices(t *testing.T) {
	store, _ := newTestStore()
	store.put(largeService("before", 1))
	store.IndexNode("node-0")
	store.IndexNode("node-0")
	store.IndexNode("node-1")
	expect := func(node string, want bool) {
		t.Helper()
		snapshot := *store.Snapshot()
		snapshot.services = newIndexes().services
		for _, selector := range []names.Selector{{}, {Namespace: "default"}, {Namespace: "default", Tag: "all"}, {Group: names.ByJob}} {
			if got := snapshot.Has(selector, Place{Node: node}); got != want {
				t.Errorf("%+v on %s: got %t", selector, node, got)
			}
		}
	}
	expect("node-0", true)
	expect("node-1", false)
	store.put(largeService("after", 2), serviceAt("before"))
	expect("node-1", true)
	store.put(serviceAt("after"))
	expect("node-0", false)
}

func TestAFilterLooksAtLittleMoreThanItPicks(t *testing.T) {
	store, _ := newTestStore()
	store.put(largeService("web", 1000))
	web := store.Snapshot().service(serviceAt("web").Key)
	for f, want := range map[filter]int{
		{tag: "made-up"}:                            0,
		{tag: "made-up", tagEnds: true}:             0,
		{Place: Place{Datacenter: "made-up"}}:       0,
		{Place: Place{Node: "made-up"}, tag: "all"}: 0,
		{group: names.ByJob, id: "made-up"}:         0,
		{group: names.ByAlloc, id: "00000007-nope"}: 0,
		{group: names.ByAlloc, id: "00000007"}:      1,
		{group: names.ByAlloc, id: "00000007-rest"}: 1,
		{tag: "a.b.own-7"}:                          1,
		{tag: "b.own-7", tagEnds: true}:             1,
		{tag: "own-7", tagEnds: true}:               1,
		{group: names.ByJob, id: "job-1"}:           500,
		{Place: Place{Node: "node-1"}, tag: "all"}:  500,
	} {
		// Two terms may share a hash, which adds a candidate and changes no answer.
		looked, picked := len(slices.Collect(web.candidates(&f))), len(web.appendPicked(nil, &f))
		if looked > want+2 || picked != want {
			t.Errorf("%+v: looked at %d instances and picked %d, want %d", f, looked, picked, want)
		}
	}
}

func TestAJobsSetChangesWithItsOwnServicesAlone(t *testing.T) {
	store, seen := newTestStore()
	store.put(serviceAt("web", "10.0.0.1"), serviceAt("api", "10.0.0.2"))
	find := func() *Set {
		return store.Snapshot().Find(&names.Selector{Group: names.ByJob, Namespace: "default", ID: "job"}, Place{}).Set
	}
	first := find()
	store.put(largeService("other", 2))
	if find() != first {
		t.Error("the set was made again after a change to another job")
	}
	for _, step := range []struct {
		change func()
		want   int
	}{
		{func() { store.put(serviceAt("db", "10.0.0.3", "10.0.0.4")) }, 4},
		{func() { seen.failing = "10.0.0.3"; store.Refresh([]registry.Key{serviceAt("db").Key}) }, 3},
		{func() { store.put(serviceAt("web")) }, 2},
		{func() { store.put(serviceAt("api")) }, 1},
	} {
		step.change()
		if got := find().V4().Len(); got != step.want {
			t.Errorf("got %v, want %d addresses", got, step.want)
		}
	}
}

func TestAVerdictDoesNotIndexTheServiceAgain(t *testing.T) {
	allocations := func(size int) float64 {
		store, _ := newTestStore()
		web := largeService("web", size)
		store.put(web)
		return testing.AllocsPerRun(3, func() { store.Refresh([]registry.Key{web.Key}) })
	}
	if small, large := allocations(200), allocations(2000); large > small+2 {
		t.Errorf("%.0f allocations at 200 instances and %.0f at 2,000", small, large)
	}
}

// Near GOMEMLIMIT every few MiB of garbage cost a collection of the whole heap.
func TestAFirstLoadMakesLittleGarbage(t *testing.T) {
	services := make([]registry.Service, 1000)
	for i := range services {
		services[i] = largeService(fmt.Sprint("svc-", i), 2)
	}
	store, _ := newTestStore()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	store.put(services...)
	runtime.ReadMemStats(&after)
	if each := int(after.TotalAlloc-before.TotalAlloc) / len(services); each > 4<<10 {
		t.Errorf("%d bytes were allocated for each service", each)
	}
}

// A transfer asks every service for each of its tags and places.
func TestASmallServiceRemembersNoSet(t *testing.T) {
	store, _ := newTestStore()
	store.put(largeService("web", fewInstances))
	web := store.Snapshot().service(serviceAt("web").Key)
	if set := web.set(&filter{Place: Place{Datacenter: "dc1"}}); set.Members.Len() != fewInstances/2 {
		t.Errorf("got %d members, want %d", set.Members.Len(), fewInstances/2)
	}
	if web.derived.root.Load() != nil {
		t.Error("the set was remembered")
	}
}

// A zone transfer is cut off when its snapshot retains too much.
func TestASnapshotRetainsWhatHasChangedSince(t *testing.T) {
	store, _ := newTestStore()
	web := largeService("web", 10_000)
	store.put(web)
	first, whole := store.Snapshot(), web.Size()
	for _, step := range []struct{ removed, least, most int }{{1, 8 << 10, whole / 20}, {1000, whole / 10, whole * 3 / 4}, {8000, whole * 9 / 10, whole}, {999, whole, whole}} {
		var ids []string
		for i := range step.removed {
			ids = append(ids, web.Registrations.At(i).ID)
		}
		web.Registrations = web.Registrations.Patch(nil, ids)
		store.put(web)
		if got := first.Retains(store.Snapshot()); got < step.least || got > step.most {
			t.Errorf("with %d instances left: %d bytes, want %d to %d", web.Registrations.Len(), got, step.least, step.most)
		}
	}
}
