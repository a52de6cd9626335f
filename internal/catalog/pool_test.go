package catalog

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func newSmallStore(t *testing.T, share int) *Store {
	t.Helper()
	r := &recorder{}
	account := memory.Open(memory.DerivedSets, share, r)
	t.Cleanup(account.Close)
	return NewStore(Inputs{Hostnames: hostRecorder{r}, Log: r, Derived: account})
}

func TestQueriesForEveryNameStayWithinTheShare(t *testing.T) {
	const share, services = 256 << 10, 4000
	store := newSmallStore(t, share)
	size := func(i int) int {
		if i%40 == 0 {
			return 200
		}
		return 2
	}
	for i := range services {
		store.put(largeService(fmt.Sprint("svc-", i), size(i)))
	}
	ask := func(i int, place Place, want int) {
		t.Helper()
		got := 0
		if set := store.Snapshot().Find(&names.Selector{Namespace: "default", Service: fmt.Sprint("svc-", i)}, place).Set; set != nil {
			got = set.V4().Len()
		}
		if got != want {
			t.Fatalf("svc-%d has %d addresses in %v, want %d", i, got, place, want)
		}
	}
	before := liveHeap()
	for i := range services {
		ask(i, Place{}, size(i))
		ask(i, Place{Datacenter: "dc1"}, size(i)/2)
	}
	if held := liveHeap() - before; held > share {
		t.Errorf("the sets hold %d bytes", held)
	}
	runtime.KeepAlive(store)
}

func TestPatchedSetsGoIfThePoolIsEmptiedDuringTheirWrite(t *testing.T) {
	const share = 1 << 20
	store, web := newSmallStore(t, share), largeService("web", 1000)
	store.put(web)
	store.Snapshot().Find(&names.Selector{Namespace: "default", Service: "web"}, Place{Datacenter: "dc1"})
	for _, membersMeanwhile := range []int{0, share / memberSize} {
		web.Registrations = web.Registrations.Patch(nil, []string{web.Registrations.At(0).ID})
		store.write(func() {
			store.replace(store.inputs.update(store.next.service(web.Key), web, false))
			store.pool.charge(membersMeanwhile)
		})
		if kept := store.Snapshot().service(web.Key).derived.root.Load() != nil; kept != (membersMeanwhile == 0) {
			t.Errorf("after queries for %d members, kept is %t", membersMeanwhile, kept)
		}
	}
}

func TestOnlySoManyAddressesThatLeftAreRemembered(t *testing.T) {
	store := newSmallStore(t, 4*100*departureSize)
	store.put(largeService("web", 1000))
	store.put(serviceAt("web"))
	if got := store.Snapshot().departed.Len(); got != 100 {
		t.Errorf("%d are remembered, want 100", got)
	}
}
