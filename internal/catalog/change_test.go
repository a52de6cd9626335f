package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomAddress has few values, so that instances share them.
func randomAddress(random *rand.Rand, spread int) string {
	n := 1 + random.IntN(spread)
	return oneOf(random, fmt.Sprintf("10.%d.%d.1", n%3, n/3), fmt.Sprintf("172.17.%d.1", n%3), fmt.Sprintf("fd00::%x", n), "db.example", "")
}

func randomRegistration(random *rand.Rand, spread int) registry.Registration {
	return registry.Registration{
		ID: fmt.Sprint(random.IntN(4 * spread)), Alloc: fmt.Sprintf("%08x-rest", random.IntN(spread)), Job: oneOf(random, "a", "B", "no/label"),
		Node: oneOf(random, "here", "there"), Datacenter: oneOf(random, "dc1", "DC2"), Address: randomAddress(random, spread), Port: oneOf(random, 0, 80, 81, 1<<16),
		Tags: oneOf(random, nil, []string{"blue"}, []string{"Blue", "green"}, []string{"dns.priority=0", "dns.weight=3"}, []string{"dns.ttl=x"}),
	}
}

// describe lists all that a snapshot holds, but for the addresses that have left.
func describe(s *Snapshot) (lines []string) {
	add := func(values ...any) { lines = append(lines, fmt.Sprintln(values...)) }
	add(s.Counts, s.Size, maps.Collect(s.facets.Scan), s.jobs.Keys())
	for entry := range s.groups.Scan {
		add(entry.hash, *entry.service)
	}
	for entry := range s.endpoints.Scan {
		add(entry.endpoint, *entry.service)
	}
	for found := range s.allServices {
		add(*found.key, found.counts(), found.size, found.unread, found.stale, found.irregular, found.logged())
		for key, i := range s.InstancesOf(*found.key) {
			d := *i.details
			d.Host, d.labels = nil, nil
			add(key, *i.Registration, i.IP, i.Target, i.Port, i.State, d, i.Host != nil, i.Tags(), i.job(), i.Datacenter())
		}
	}
	return lines
}

func TestManyChangesGiveWhatOneLoadDoes(t *testing.T) {
	random, health, log := rand.New(rand.NewPCG(1, 2)), verdicts{}, &recorder{}
	var bridges Bridges
	newStore := func() *Store {
		store := NewStore(Inputs{Health: health, Hostnames: hostRecorder{log}, Log: log})
		store.SetBridges(bridges)
		return store
	}
	keys := []registry.Key{serviceAt("web").Key, serviceAt("Web").Key, serviceAt("db").Key}
	store, sources := newStore(), map[registry.Key]registry.Service{}
	store.IndexNode("here")
	for step := range 1500 {
		const spread = 4
		switch source := sources[oneOf(random, keys...)]; random.IntN(8) {
		case 0:
			bridges = oneOf(random, Bridges{}, Bridges{"here", []netip.Prefix{netip.MustParsePrefix("172.17.0.0/16")}})
			store.SetBridges(bridges)
		case 1, 2:
			address, ids := randomAddress(random, spread), map[registry.Key][]string{}
			health[address] = oneOf(random, registry.Withholding{}, registry.Withholding{Reason: "failing"}, registry.Withholding{Reason: "silent", Doubt: true})
			for key, each := range sources {
				for r := range each.Registrations.All {
					if r.Address == address {
						ids[key] = append(ids[key], oneOf(random, r.ID, r.Node))
					}
				}
			}
			store.RefreshInstances(ids)
		default:
			source.Key = cmp.Or(source.Key, oneOf(random, keys...))
			leaving := oneOf(random, 1, 4, 20, 20)
			list := slices.DeleteFunc(source.Registrations.Slice(), func(registry.Registration) bool { return random.IntN(leaving) == 0 })
			for range random.IntN(4) {
				list = append(list, randomRegistration(random, spread))
			}
			source.Registrations, source.Unread = source.Registrations.Replace(list), len(list) == 0 && random.IntN(2) == 0
			sources[source.Key] = source
			store.put(source)
		}
		loaded := newStore()
		loaded.put(slices.Collect(maps.Values(sources))...)
		loaded.IndexNode("here")
		if got, want := describe(store.Snapshot()), describe(loaded.Snapshot()); !slices.Equal(got, want) {
			t.Fatalf("step %d:\ngot  %v\nwant %v", step, got, want)
		}
	}
}

func TestALargeSetIsInTheOrderThatComparingGives(t *testing.T) {
	random, web := rand.New(rand.NewPCG(1, 2)), serviceAt("web")
	list := make([]registry.Registration, 20*manyItems)
	for i := range list {
		list[i] = randomRegistration(random, 700)
	}
	web.Registrations = registry.RegistrationsOf(list...)
	store, _ := newTestStore()
	store.put(web)
	for _, tag := range []string{"", "blue"} {
		var want []Member
		for instance := range store.Snapshot().service(web.Key).all {
			if instance.State != Skipped && (tag == "" || slices.Contains(instance.Tags(), tag)) {
				want = append(want, memberOf(instance))
			}
		}
		endpoints, addresses := map[string]bool{}, map[netip.Addr]bool{}
		for _, member := range want {
			endpoints[fmt.Sprint(member.Target, member.Port)], addresses[member.IP] = true, true
		}
		delete(addresses, netip.Addr{})

		set := store.Snapshot().Find(&names.Selector{Namespace: "default", Service: "web", Tag: tag}, Place{}).Set
		inOrder := slices.IsSortedFunc(set.Members.Slice()[:set.Targets], func(a, b Member) int {
			return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.rank, b.rank), cmp.Compare(a.Target, b.Target))
		})
		if !inOrder || set.Members.Len() != len(endpoints) {
			t.Errorf("tag %q: %d members, want %d; in order: %t", tag, set.Members.Len(), len(endpoints), inOrder)
		}
		sorted := slices.SortedFunc(maps.Keys(addresses), netip.Addr.Compare)
		if len(sorted) < manyItems || !slices.EqualFunc(set.addresses.Slice(), sorted, func(a address, ip netip.Addr) bool { return a.ip == ip }) {
			t.Errorf("tag %q: got %v, want %v", tag, set.addresses.Slice(), sorted)
		}
	}
}

func TestOneChangedInstanceIsAllThatIsAskedAboutAndIndexed(t *testing.T) {
	health, log, web := &countedVerdicts{}, &recorder{}, largeService("web", 1000)
	store := NewStore(Inputs{Health: health, Hostnames: hostRecorder{log}, Log: log})
	store.put(web)
	before := store.Snapshot()
	changed := *web.Registrations.At(900)
	changed.Port++
	health.asked, web.Registrations = 0, web.Registrations.Patch([]registry.Registration{changed}, []string{web.Registrations.At(100).ID})
	store.put(web)
	if left, came := store.Snapshot().ChangesSince(before, web.Key); len(left) != 2 || len(came) != 1 || health.asked != 1 {
		t.Errorf("%d left, %d came, and health was asked about %d", len(left), len(came), health.asked)
	}
	if store.RefreshInstances(map[registry.Key][]string{web.Key: {web.Registrations.At(5).ID}}); health.asked != 2 {
		t.Errorf("after a verdict, health was asked about %d", health.asked-1)
	}
}

type countedVerdicts struct {
	verdicts
	asked int
}

func (c *countedVerdicts) Withheld(registry.Key, *registry.Registration) registry.Withholding {
	c.asked++
	return registry.Withholding{}
}
