package nomad

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const kibibyte = 1 << 10

// liveHeap returns the bytes that outlast a garbage collection.
func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools are emptied by the second one.
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// touch asks for a name and drops the reply.
func (h *harness) touch(name string) {
	_, _ = h.ServeDNS(context.Background(), &discard{}, question(name, dns.TypeA, 0))
}

// spread returns instances in dc1 and dc2 by turns, each with an allocation and a tag of its own.
func spread(count int) []registry.Registration {
	registrations := make([]registry.Registration, count)
	for i := range registrations {
		registrations[i] = in(fmt.Sprint("dc", 1+i%2), at(ipv4(i+1), 80, fmt.Sprint("own-", i), fmt.Sprint("shard-", i%50)))
		registrations[i].Alloc = fmt.Sprintf("%08x-0000-4000-8000-000000000001", i)
	}
	return registrations
}

func TestDerivedSetsGoWithTheirData(t *testing.T) {
	for _, row := range []struct {
		name, asked string
		changing    int
	}{
		{"two datacenters", "web.service.default.both.nomad", 0},
		{"two clusters, the first changes", "web.service.default.*.nomad", 0},
		{"two clusters, the second changes", "web.service.default.*.nomad", 1},
		{"a job", "shop.job.default.both.nomad", 0},
		{"an alias", "alias.service.default.nomad", 0},
	} {
		t.Run(row.name, func(t *testing.T) {
			h := newHarness(t, "nomad", "locality both dc1,dc2", "cluster eu {\nregion eu\n}")
			h.put(0, service("alias", at("web.service.default.both.nomad", 80)))
			h.put(1-row.changing, service("web", spread(20)...))
			empty, registrations := liveHeap(), spread(1000)
			churn := func(changes int) (heap int) {
				for n := range changes {
					registrations = slices.Clone(registrations)
					registrations[n].Tags = []string{"replaced"}
					h.put(row.changing, service("web", registrations...))
					h.touch(row.asked)
				}
				return liveHeap() - empty
			}
			first := churn(1)
			if later := churn(50); later > first+100*kibibyte {
				t.Errorf("the heap grew from %d to %d bytes", first, later)
			}
			registrations = nil
			h.put(row.changing, service("web"))
			h.touch("nomad")
			// The addr names of 1,000 instances linger.
			if left := liveHeap() - empty; left > 200*kibibyte {
				t.Errorf("%d bytes remain of %d once the service is gone", left, first)
			}
			runtime.KeepAlive(h)
		})
	}
}

// A set that is remembered costs no allocation beyond the reply's four.
func TestEveryRealNameIsRemembered(t *testing.T) {
	h, w := newHarness(t, "nomad", "locality both dc1,dc2"), &discard{}
	web := spread(1000)
	for i := range web {
		web[i].Job, web[i].Datacenter = fmt.Sprint("job-", i%50), fmt.Sprint("dc", 1+i/500)
	}
	h.put(0, service("web", web...), service("api", web...))
	for _, form := range []string{"shard-%d.web.service.default", "shard-%d.web.service.default.both", "job-%d.job.default", "%08x.alloc.default"} {
		var queries []*dns.Msg
		for i := range 50 {
			queries = append(queries, question(fmt.Sprintf(form+".nomad", i), dns.TypeA, 0))
		}
		ask := func() {
			for _, query := range queries {
				_, _ = h.ServeDNS(context.Background(), w, query)
			}
		}
		ceiling := 4.0
		if form == "%08x.alloc.default" {
			ceiling += 4 // An allocation in several services is put together for each query.
		}
		if got := testing.AllocsPerRun(3, ask) / 50; got > ceiling {
			t.Errorf("%s: %.1f allocations a query, want at most %.0f", form, got, ceiling)
		}
	}
}

func TestQueriesGrowTheHeapOnlySoFar(t *testing.T) {
	const instances = 1000
	h := newHarness(t, "nomad", "locality both dc1,dc2")
	h.put(0, service("web", spread(instances)...), service("api", spread(instances)...))
	growth := func(forms ...string) int {
		ask := func(count int) {
			for i := range count {
				for _, form := range forms {
					h.touch(fmt.Sprintf(form+".nomad", i))
				}
			}
		}
		ask(20) // Enough for the services to be indexed.
		before := liveHeap()
		ask(instances)
		defer runtime.KeepAlive(h)
		return liveHeap() - before
	}
	if grown := growth("no-%d.web.service.default", "web.service.default.no-%d", "web.no-%d.job.default", "shop.job.default.no-%d",
		"00000001-%d.alloc.default", "web.00000001-%d.alloc.default"); grown > 16*kibibyte {
		t.Errorf("made-up names took %d bytes", grown)
	}
	if grown := growth("own-%d.web.service.default", "own-%d.web.service.default.dc1", "own-%d.web.service.default.dc2",
		"web.%08x.alloc.default", "web.%08x.alloc.default.both"); grown > 512*instances {
		t.Errorf("real names took %d bytes", grown)
	}
}

func TestInstancesWithOneHostnameShareItsAddresses(t *testing.T) {
	h, resolved := newHarness(t, "nomad"), hostnames.Result{State: hostnames.Resolved}
	for i := range 256 {
		resolved.Addrs = append(resolved.Addrs, netip.MustParseAddr(ipv4(i)))
	}
	h.hosts["lb.example.test."] = resolved
	before := liveHeap()
	h.put(0, service("web", many(1000, func(int) string { return "lb.example.test" })...))
	if grown := liveHeap() - before; grown > 1000*kibibyte {
		t.Errorf("1,000 instances took %d bytes", grown)
	}
	if got := len(h.ask("web.service.nomad", dns.TypeA).Answer); got != len(resolved.Addrs) {
		t.Errorf("got %d addresses", got)
	}
}

func TestTTLFollowsARefreshThatRebuiltNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, expires := newHarness(t, "nomad", "ttl 60"), hostnames.ExpiryAt(time.Now().Add(10*time.Second))
		h.hosts["db.example.test."] = hostnames.Result{State: hostnames.Resolved, Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Expires: expires}
		h.put(0, service("db", at("db.example.test", 1)))
		ttl := func() uint32 { return h.ask("db.service.nomad", dns.TypeA).Answer[0].Header().Ttl }
		first := ttl()
		time.Sleep(10 * time.Second)
		expires.Extend(time.Now().Add(30 * time.Second))
		if second := ttl(); first != 10 || second != 30 {
			t.Errorf("got the TTLs %d and %d, want 10 and 30", first, second)
		}
	})
}
