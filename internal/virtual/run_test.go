package virtual

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestWritesFollowTheChange(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		r, _ := w.start(k, testRange)
		time.Sleep(time.Minute)
		expect(t, "before there is data", k.history(), "[all]")
		expect(t, "its answer", problemOf(r, "s1"), problemNotYet)

		many := []registry.Service{serviceOf("not a label", "10.0.0.1:1")}
		for n := range 1000 {
			many = append(many, serviceOf(fmt.Sprint("s", n), "10.0.0.1:1"))
		}
		w.register(many...)
		synctest.Wait()
		w.register(serviceOf("S1", "10.0.0.2:2"))
		expect(t, "names that differ in case", k.leads("s1"), "0: 10.0.0.1:1*1 10.0.0.2:2*1")
		w.register(serviceOf("s2", "10.0.0.1:1 unrelated=tag"))
		synctest.Wait()
		w.register(serviceOf("s3"))
		expect(t, "a service that is gone", k.leads("s3"), "")
		expect(t, "writes", k.history(), "[all 1000 1 1]")
		expect(t, "stats", r.Stats(), Stats{Services: [states]int{Routed: 999}})
		asked := partsOf("s1")
		expect(t, "allocations of a query", testing.AllocsPerRun(10, func() { r.Address(asked) }), 0)

		time.Sleep(reserveFor + 2*checkInterval)
		expect(t, "once its reservation has ended", k.history(), "[all 1000 1 1 1]")
	})
}

func TestFailingWritesKeepTheOldAnswersAndGiveNoNewOnes(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		w.register(serviceOf("old", "10.0.0.1:1"))
		r, _ := w.start(k, testRange)
		synctest.Wait()
		k.do(func() { k.refusal = errors.New("no buffer space") })
		w.register(serviceOf("new", "10.0.0.2:2"), serviceOf("old", "10.0.0.3:3"))
		time.Sleep(time.Minute)
		expect(t, "old", problemOf(r, "old"), "")
		expect(t, "new", problemOf(r, "new"), problemFailing)
		expect(t, "failing", r.Stats().Failing, true)
		expect(t, "ready", r.Ready(), false)
		expect(t, "why", strings.Join(r.Explain(partsOf("old"))[1:], "; "), "any port leads to 10.0.0.1:1 (100%); "+problemFailing+": no buffer space")
		expect(t, "errors logged", w.countLogged("Cannot write"), 1)

		k.do(func() { k.refusal = nil })
		time.Sleep(writeRetry + 2*checkInterval)
		expect(t, "new, afterwards", problemOf(r, "new"), "")
		expect(t, "old, afterwards", k.leads("old"), "0: 10.0.0.3:3*1")
		expect(t, "failing, afterwards", r.Stats().Failing, false)
		expect(t, "ready, afterwards", r.Ready(), true)
	})
}

func TestWhatIsUnknownKeepsItsRuleAndHoldsUpNoOther(t *testing.T) {
	story(t, "max_stale 1m", func(t *testing.T, w *world, k *fakeKernel) {
		w.register(serviceOf("unread", "10.0.0.1:1"), serviceOf("gone", "10.0.0.2:2"), serviceOf("hidden", "10.0.0.3:3"))
		_, stop := w.start(k, testRange)
		synctest.Wait()
		stop()

		w = newWorld(t, "max_stale 1m")
		w.start(k, testRange)
		fromFile := registry.Update{Services: []registry.Service{serviceOf("hidden", "10.0.0.9:9")}, Status: registry.Status{Loaded: true}}
		w.stores[0].Update(fromFile, false)
		expect(t, "with a state file, before Nomad answers", k.history(), "[all 3 adopt]")

		denied := current
		denied.Scope.Denied = []string{"default"}
		w.stores[0].Update(registry.Update{Services: []registry.Service{serviceOf("hidden", "10.0.0.4:4")}, Status: denied}, false)
		expect(t, "never seen, outside the scope", k.leads("gone"), "0: 10.0.0.2:2*1")
		expect(t, "served, outside the scope", k.leads("hidden"), "0: 10.0.0.4:4*1")
		w.stores[0].Update(registry.Update{Services: []registry.Service{serviceOf("hidden")}, Status: denied}, false)
		expect(t, "seen to leave, outside the scope", k.leads("hidden"), "")

		w.register(registry.Service{Key: partsOf("unread").Key, Unread: true}, serviceOf("db", "10.0.0.5:5"))
		expect(t, "unread", k.leads("unread"), "0: 10.0.0.1:1*1")
		expect(t, "gone", k.leads("gone"), "")

		w.stores[0].Update(registry.Update{Status: registry.Status{Loaded: true, StaleSince: time.Now()}}, false)
		time.Sleep(time.Hour)
		expect(t, "past max_stale", k.leads("db"), "0: 10.0.0.5:5*1")
	})
}

func TestTrafficFollowsTheDefaultLocality(t *testing.T) {
	const options = "cluster far {\nregion far\n}\nlocality near far home\ndefault_locality near"
	story(t, options, func(t *testing.T, w *world, k *fakeKernel) {
		w.register(serviceOf("db", "10.0.0.1:1"), serviceOf("gone", "10.0.0.1:2"))
		w.start(k, testRange)
		expect(t, "while far has no data", k.leads("gone"), "0: 10.0.0.1:2*1")
		w.register(serviceOf("gone"))
		expect(t, "a service that left meanwhile", k.leads("gone"), "")

		far := serviceOf("db", "10.9.0.1:1")
		w.stores[1].Update(registry.Update{Services: []registry.Service{far}, Status: current}, false)
		expect(t, "the first tier", k.leads("db"), "0: 10.9.0.1:1*1")
		w.stores[1].Update(registry.Update{Status: registry.Status{Loaded: true, StaleSince: time.Now()}}, false)
		time.Sleep(30 * time.Second)
		expect(t, "far is out of contact", k.leads("db"), "0: 10.0.0.1:1*1")

		far.StaleSince = time.Now()
		w.stores[1].Update(registry.Update{Services: []registry.Service{far}, Status: current}, false)
		expect(t, "far is back", k.leads("db"), "0: 10.9.0.1:1*1")
		time.Sleep(30 * time.Second)
		expect(t, "the service alone cannot be read", k.leads("db"), "0: 10.0.0.1:1*1")
	})
}

func TestTagsInAClusterThatGetsNoTrafficDoNotCount(t *testing.T) {
	story(t, "cluster far {\nregion far\n}", func(t *testing.T, w *world, k *fakeKernel) {
		w.register(serviceOf("db", "10.0.0.1:1"), serviceOf("web", "10.0.0.1:2"))
		w.stores[1].Update(registry.Update{Status: current, Services: []registry.Service{
			serviceOf("db", "10.9.0.1:1 dns.port=5432"), serviceOf("web", "10.9.0.1:2 alloc=a", "10.9.0.1:3 alloc=a"),
		}}, false)
		r, _ := w.start(k, testRange)
		expect(t, "tied to a port there", k.leads("db"), "0: 10.0.0.1:1*1")
		expect(t, "on several ports there", k.leads("web"), "0: 10.0.0.1:2*1")
		expect(t, "its name", problemOf(r, "web"), "")
	})
}

func TestSweepThatFailsIsRepeated(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		flow := func(protocol uint8, reached string, answered bool) nft.Flow {
			return nft.Flow{Protocol: protocol, Asked: netip.AddrPortFrom(firstCandidate("db").ip(), 53), Reached: netip.MustParseAddrPort(reached), Answered: answered}
		}
		left := []nft.Flow{flow(udp, "10.0.0.1:1", true), flow(tcp, "10.0.0.1:1", false)}
		stayed := []nft.Flow{flow(udp, "10.0.0.2:2", true), flow(tcp, "10.0.0.2:2", false), flow(tcp, "10.0.0.1:1", true)}
		w.register(serviceOf("db", "10.0.0.1:1", "10.0.0.2:2"))
		w.start(k, testRange)
		synctest.Wait()
		k.do(func() { k.flows, k.sweepRefusal = slices.Concat(left, stayed), errors.New("no buffer space") })
		w.register(serviceOf("db", "10.0.0.2:2"))
		time.Sleep(time.Minute)
		k.do(func() { k.sweepRefusal = nil })
		time.Sleep(time.Minute)
		k.do(func() { expect(t, "flows", fmt.Sprint(k.flows), fmt.Sprint(stayed)) })
		expect(t, "warnings", w.countLogged("Flows to virtual"), 1)
	})
}

func TestPortMappingIsFollowedWithoutNomad(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		db := serviceOf("db", "10.0.0.1:31000 local primary")
		w.register(db)
		_, stop := w.start(k, testRange)
		time.Sleep(time.Minute)
		expect(t, "before its container starts", k.leads("db"), "0: 10.0.0.1:31000*1")
		k.mapPort("10.0.0.1:31000", "172.26.64.2:5432")
		time.Sleep(2 * firstReading)
		expect(t, "afterwards", k.leads("db"), "0: 172.26.64.2:5432*1")
		expect(t, "its tag", k.leads("primary.db"), "0: 172.26.64.2:5432*1")
		stop()

		w = newWorld(t, "")
		w.stores[0].Update(registry.Update{Services: []registry.Service{db}, Status: registry.Status{Loaded: true, Problem: "unreachable"}}, false)
		w.start(k, testRange)
		expect(t, "writes, after a restart with the servers down", k.history(), "[all 2 2 adopt]")
		k.mapPort("10.0.0.1:31000", "172.26.64.3:5432")
		time.Sleep(2 * firstReading)
		expect(t, "after the container's restart", k.leads("db"), "0: 172.26.64.3:5432*1")
	})
}

func TestSidePortDoesNotStandInWhileTheMainTaskRestarts(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		const main, side = "10.0.0.1:1 alloc=1 label=main dns.port=5432", "10.0.0.1:2 alloc=1 label=metrics"
		w.register(serviceOf("db", main, side))
		w.start(k, testRange)
		expect(t, "with both", k.leads("db"), "5432: 10.0.0.1:1*1")
		w.register(serviceOf("db", side))
		expect(t, "with the side port alone", k.leads("db"), "")
		w.register(serviceOf("db", side, "10.0.0.2:3 alloc=2 label=main"))
		expect(t, "with a version that has one port", k.leads("db"), "0: 10.0.0.2:3*1")
	})
}

func TestSecondRouterOnANodeWaitsItsTurn(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		k.holder = errors.New("another process")
		k.live = true
		k.rules.Set(rule{address: firstCandidate("db"), holder: called("db"), plan: &plan{}})
		w.register(serviceOf("db", "10.0.0.1:1"))
		r, _ := w.start(k, testRange)
		expect(t, "as in a reload", problemOf(r, "db"), "")
		time.Sleep(time.Minute)
		expect(t, "later", problemOf(r, "db"), problemFailing)
		expect(t, "writes", k.history(), "[]")
		k.do(func() { k.holder = nil })
		time.Sleep(checkInterval)
		expect(t, "in its turn", k.leads("db"), "0: 10.0.0.1:1*1")
	})
}

func TestServicesWithoutAnAddressSayWhyOnce(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		first, twin, ports := named(0, 1, 0).parts().Service, named(1, 0, 0).parts().Service, named(4, 5, 0).parts().Service
		w.register(serviceOf(first, "10.0.0.1:1"))
		r, _ := w.start(k, tinyRange)
		for _, port := range []string{"2", "3"} {
			synctest.Wait()
			newcomer := serviceOf(twin, "10.0.0.2:"+port)
			newcomer.Registrations.At(0).Created++
			w.register(newcomer, serviceOf(ports, "10.0.0.3:1 alloc=a", "10.0.0.3:"+port+" alloc=a"))
		}
		expect(t, "the newcomer", problemOf(r, twin), problemNoAddress)
		expect(t, "several ports", fmt.Sprint(r.Address(partsOf(ports))), fmt.Sprint(netip.Addr{}, problemAmbiguous, true))
		expect(t, "the first", problemOf(r, first), "")
		expect(t, "warnings", w.countLogged("has no virtual address"), 2)
		expect(t, "stats", r.Stats().Services, [states]int{Routed: 1, NoAddress: 1, Ambiguous: 1})
	})
}
