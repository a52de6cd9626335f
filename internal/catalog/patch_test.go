package catalog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// sameSet compares all that a reply is made from. Either may be nil.
func sameSet(a, b *Set) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.traits == b.traits && a.Targets == b.Targets && a.firstV6 == b.firstV6 && slices.Equal(a.Aliases(), b.Aliases()) &&
		slices.Equal(a.addresses.Slice(), b.addresses.Slice()) &&
		slices.EqualFunc(a.Members.Slice(), b.Members.Slice(), func(x, y Member) bool {
			return x.Priority == y.Priority && x.Weight == y.Weight && x.State == y.State && x.Registration.Equal(*y.Registration)
		})
}

func samePostings(a, b *service) bool {
	return slices.EqualFunc(a.many.postings.Slice(), b.many.postings.Slice(), func(x, y posting) bool {
		return x.term == y.term && x.instance.State == y.instance.State && x.instance.Registration.Equal(*y.instance.Registration)
	})
}

func TestAPatchedServiceIsWhatAFreshBuildGives(t *testing.T) {
	const ids, spread = 700, 1200
	random, health, log := rand.New(rand.NewPCG(1, 2)), verdicts{}, &recorder{}
	newStore := func() *Store { return NewStore(Inputs{Health: health, Hostnames: hostRecorder{log}, Log: log}) }
	// Some share an address, or a port too. The rare ones are the last of their kind when they leave.
	next := func(id int, rare bool) registry.Registration {
		at := random.IntN(spread)
		r := registry.Registration{
			ID: fmt.Sprintf("%04d", id), Alloc: fmt.Sprintf("%08x-rest", id), Job: oneOf(random, "a", "a", "b"), Node: fmt.Sprint("node-", id%300),
			Datacenter: "dc1", Address: oneOf(random, fmt.Sprintf("10.0.%d.%d", at/250, at%250), fmt.Sprintf("fd00::%x", at%99)), Port: oneOf(random, 0, 80, 80, 81),
			Tags: oneOf(random, nil, []string{"blue"}, []string{"blue", "dns.priority=0"}, []string{"blue", "dns.weight=3"}),
		}
		switch kind := random.IntN(8); {
		case !rare:
		case kind == 0:
			r.Address = oneOf(random, "db.example", "")
		case kind == 1:
			r.Datacenter, r.Job = "dc2", "c"
		default:
			r.Tags = []string{"blue", oneOf(random, "dns.ttl=1", "dns.ttl=2", "dns.ttl=x", "dns.weight=200")}
		}
		return r
	}
	web, list := serviceAt("web"), make([]registry.Registration, ids)
	for id := range list {
		list[id] = next(id, false)
	}
	web.Registrations = registry.RegistrationsOf(list...)
	// With a second service, the job has sets of its own.
	other, store := altered(serviceAt("other", "10.9.9.9"), func(_ int, r *registry.Registration) { r.Job = "b" }), newStore()
	store.put(web, other)

	lookUps := []struct {
		names.Selector
		Place
	}{
		{Selector: names.Selector{Service: "web"}},
		{Selector: names.Selector{Service: "web", Tag: "blue"}},
		{Selector: names.Selector{Service: "web"}, Place: Place{Datacenter: "dc1"}},
		{Selector: names.Selector{Service: "web"}, Place: Place{Node: "node-1"}},
		{Selector: names.Selector{Group: names.ByJob, ID: "a"}},
		{Selector: names.Selector{Group: names.ByJob, ID: "b"}},
		{Selector: names.Selector{Group: names.ByJob, ID: "c"}},
		{Selector: names.Selector{Group: names.ByAlloc, ID: "00000001"}},
	}
	patched := 0
	for step := range 250 {
		// A few instances change again and again.
		id := oneOf(random, random.IntN(4), random.IntN(ids))
		switch kind := random.IntN(10); {
		case step%50 >= 48: // All fall into doubt, and then come out of it.
			for r := range web.Registrations.All {
				if delete(health, r.Address); step%50 == 48 {
					health[r.Address] = registry.Withholding{Reason: "silent", Doubt: true}
				}
			}
			store.Refresh([]registry.Key{web.Key})
		case kind < 3:
			address, named := web.Registrations.At(id%web.Registrations.Len()).Address, []string{}
			health[address] = oneOf(random, registry.Withholding{}, registry.Withholding{Reason: "failing"}, registry.Withholding{Reason: "silent", Doubt: true})
			for r := range web.Registrations.All {
				if r.Address == address {
					named = append(named, oneOf(random, r.ID, r.Node))
				}
			}
			store.RefreshInstances(map[registry.Key][]string{web.Key: named})
		default:
			removed := []string{fmt.Sprintf("%04d", random.IntN(ids))}[:random.IntN(2)]
			web.Registrations = web.Registrations.Patch([]registry.Registration{next(id, id < 2)}, removed)
			store.put(web)
		}

		fresh := newStore()
		fresh.put(web, other)
		got, want := store.Snapshot(), fresh.Snapshot()
		if built := got.service(web.Key); built.derived.get(built.derived.keyOf(&filter{tag: "blue"})) != nil {
			patched++
		}
		if got.Counts != want.Counts || got.Size != want.Size || !samePostings(got.service(web.Key), want.service(web.Key)) {
			t.Fatalf("step %d: the postings differ, or %+v of size %d is not %+v of size %d", step, got.Counts, got.Size, want.Counts, want.Size)
		}
		for _, l := range lookUps {
			if l.Namespace = "default"; !sameSet(got.Find(&l.Selector, l.Place).Set, want.Find(&l.Selector, l.Place).Set) {
				t.Fatalf("step %d: the sets of %+v differ", step, l)
			}
		}
		if step%50 == 47 && !slices.Equal(describe(got), describe(want)) {
			t.Fatalf("step %d: the indexes differ", step)
		}
	}
	if patched < 100 {
		t.Errorf("the tag's set was there before its query only %d times", patched)
	}
}

func TestOneChangedInstanceLeavesNoSetToBuild(t *testing.T) {
	store, _ := newTestStore()
	web, selector := largeService("web", 1000), &names.Selector{Namespace: "default", Service: "web", Tag: "all"}
	store.put(web)
	store.Snapshot().Find(selector, Place{})
	store.Snapshot().Find(selector, Place{Datacenter: "dc1"})
	web.Registrations = web.Registrations.Patch(nil, []string{web.Registrations.At(1).ID})
	store.put(web)

	built := store.Snapshot().service(web.Key)
	all, half := built.derived.get(built.derived.keyOf(&filter{tag: "all"})), built.derived.get(built.derived.keyOf(&filter{tag: "all", Place: Place{Datacenter: "dc1"}}))
	if all == nil || all != built.served.Load() || all.Members.Len() != 999 || half == nil || half.Members.Len() != 499 {
		t.Errorf("the sets are %+v and %+v", all, half)
	}
}

func TestAHostnameDoesNotChangeWithAnotherInstance(t *testing.T) {
	store, _ := newTestStore()
	web := largeService("web", 100)
	web.Registrations = web.Registrations.Patch([]registry.Registration{{ID: "named", Address: "db.example", Port: 80}}, nil)
	store.put(web)
	before := store.Snapshot()
	web.Registrations = web.Registrations.Patch(nil, []string{web.Registrations.At(1).ID})
	store.put(web)
	if left, came := store.Snapshot().ChangesSince(before, web.Key); len(left) != 1 || len(came) != 0 {
		t.Errorf("%d instances left and %d came", len(left), len(came))
	}
}
