package virtual

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// fakeKernel keeps what it is given, as TestKernelHoldsWhatWasWritten shows that Linux does.
type fakeKernel struct {
	mu              sync.Mutex
	rules           rules
	refusal, holder error
	// writes has the number of addresses in each update, and -1 for each replacement.
	writes []int

	flows        []flow
	sweepRefusal error
}

func (k *fakeKernel) do(change func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change()
}

func (k *fakeKernel) lock() (err error) {
	k.do(func() { err = k.holder })
	return err
}

func (k *fakeKernel) read() (all rules, _ error) {
	k.do(func() { all = maps.Clone(k.rules) })
	return all, nil
}

func (k *fakeKernel) replace(all rules) (err error) {
	k.do(func() {
		err = k.refusal
		if err == nil {
			k.rules, k.writes = maps.Clone(all), append(k.writes, -1)
		}
	})
	return err
}

func (k *fakeKernel) update(_, after rules) (err error) {
	k.do(func() {
		err = k.refusal
		if err == nil {
			maps.Copy(k.rules, after)
			k.writes = append(k.writes, len(after))
		}
	})
	return err
}

func (k *fakeKernel) forgetFlows(_ bool, stale func(flow) bool) (err error) {
	k.do(func() {
		err = k.sweepRefusal
		if err == nil {
			k.flows = slices.DeleteFunc(k.flows, stale)
		}
	})
	return err
}

func (*fakeKernel) intact() bool { return true }
func (*fakeKernel) close()       {}

// leads waits for the router to rest, and says where a service's first candidate leads.
func (k *fakeKernel) leads(name string) (to string) {
	synctest.Wait()
	k.do(func() { to = shares(k.rules[candidates(testRange, keyOf(name))[0]].routes) })
	return to
}

func (k *fakeKernel) history() (text string) {
	synctest.Wait()
	k.do(func() { text = fmt.Sprint(k.writes) })
	return text
}

func problemOf(r *Router, name string) string {
	synctest.Wait()
	_, problem, _ := r.Address(keyOf(name))
	return problem
}

func story(t *testing.T, options string, tell func(*testing.T, *world, *fakeKernel)) {
	synctest.Test(t, func(t *testing.T) { tell(t, newWorld(t, options), &fakeKernel{}) })
}

func TestWritesFollowTheChange(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		r, _ := w.start(k, testRange)
		time.Sleep(time.Minute)
		expect(t, "before there is data", k.history(), "[]")
		expect(t, "its answer", problemOf(r, "s1"), problemNotYet)

		many := []registry.Service{serviceOf("not a label", "10.0.0.1:1")}
		for n := range 1000 {
			many = append(many, serviceOf(fmt.Sprint("s", n), "10.0.0.1:1"))
		}
		w.register(many...)
		synctest.Wait()
		w.register(serviceOf("S1", "10.0.0.2:2"))
		expect(t, "names that differ in case", k.leads("s1"), "0: 10.0.0.1:1*1 10.0.0.2:2*1")
		w.register(serviceOf("s2", "10.0.0.1:1 unrelated-tag"))
		synctest.Wait()
		w.register(serviceOf("s3"))
		expect(t, "a service that is gone", k.leads("s3"), "")
		expect(t, "writes", k.history(), "[-1 1 1]")
		expect(t, "stats", r.Stats(), Stats{Services: [states]int{Routed: 999}})
		expect(t, "allocations of a query", testing.AllocsPerRun(10, func() { r.Address(keyOf("s1")) }), 0)

		time.Sleep(reserveFor + checkInterval)
		expect(t, "once its reservation has ended", k.history(), "[-1 1 1 1]")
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
		expect(t, "why", strings.Join(r.Explain(keyOf("old"))[1:], "; "), "any port leads to 10.0.0.1:1 (100%); "+problemFailing+": no buffer space")
		expect(t, "errors logged", w.countLogged("Cannot write"), 1)

		k.do(func() { k.refusal = nil })
		time.Sleep(writeRetry + 2*checkInterval)
		expect(t, "new, afterwards", problemOf(r, "new"), "")
		expect(t, "old, afterwards", k.leads("old"), "0: 10.0.0.3:3*1")
		expect(t, "failing, afterwards", r.Stats().Failing, false)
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
		expect(t, "with a state file, before Nomad answers", k.history(), "[-1]")

		w.register(registry.Service{Key: keyOf("unread"), Unread: true}, serviceOf("hidden", "10.0.0.4:4"))
		expect(t, "unread", k.leads("unread"), "0: 10.0.0.1:1*1")
		expect(t, "gone", k.leads("gone"), "")

		denied := current
		denied.Scope.Denied = []string{"default"}
		w.stores[0].Update(registry.Update{Services: []registry.Service{serviceOf("hidden")}, Status: denied}, false)
		expect(t, "denied", k.leads("hidden"), "0: 10.0.0.4:4*1")
		w.register(serviceOf("db", "10.0.0.5:5"))
		expect(t, "known to be gone", k.leads("hidden"), "")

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
		asked := netip.AddrPortFrom(candidates(testRange, keyOf("db"))[0], 53)
		left, stayed := flow{asked, netip.MustParseAddrPort("10.0.0.1:1")}, flow{asked, netip.MustParseAddrPort("10.0.0.2:2")}
		w.register(serviceOf("db", "10.0.0.1:1", "10.0.0.2:2"))
		w.start(k, testRange)
		synctest.Wait()
		k.do(func() { k.flows, k.sweepRefusal = []flow{left, stayed}, errors.New("no buffer space") })
		w.register(serviceOf("db", "10.0.0.2:2"))
		time.Sleep(time.Minute)
		k.do(func() { k.sweepRefusal = nil })
		time.Sleep(time.Minute)
		k.do(func() { expect(t, "flows", fmt.Sprint(k.flows), fmt.Sprint([]flow{stayed})) })
		expect(t, "warnings", w.countLogged("UDP flows"), 1)
	})
}

func TestPortMappingArrivesLateAndOutlivesTheProcess(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		db := serviceOf("db", "10.0.0.1:31000 local alloc=a", "10.0.0.2:2")
		w.setNetwork("a", nomadapi.Network{Pending: true})
		w.register(db)
		r, stop := w.start(k, testRange)
		expect(t, "with no address yet", k.leads("db"), "0: 10.0.0.2:2*1")
		expect(t, "unread", r.Stats().UnreadAllocations, 1)

		w.setNetwork("a", bridged("10.0.0.1:31000", "172.26.64.2:5432"))
		time.Sleep(firstRetry)
		const both = "0: 10.0.0.2:2*1 172.26.64.2:5432*1"
		expect(t, "once read", k.leads("db"), both)
		time.Sleep(time.Hour)
		stop()
		expect(t, "requests to Nomad", w.reads, 2)

		w = newWorld(t, "")
		w.stores[0].Update(registry.Update{Services: []registry.Service{db}, Status: registry.Status{Loaded: true, Problem: "unreachable"}}, false)
		r, _ = w.start(k, testRange)
		expect(t, "after a restart with the servers down", k.leads("db"), both)
		expect(t, "writes", k.history(), "[-1 1 -1]")
		w.register(serviceOf("db"))
		synctest.Wait()
		expect(t, "unread, once it has left", r.Stats().UnreadAllocations, 0)
	})
}

func TestAddressFromBeforeARebootIsNotUsed(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		report := func(inside string, modified time.Time) {
			network := bridged("10.0.0.1:31000", inside)
			network.Created, network.Modified = bootTime().Add(-time.Hour), modified
			w.setNetwork("a", network)
			time.Sleep(lastRetry)
		}
		report("172.26.64.2:80", bootTime().Add(-time.Hour))
		w.register(serviceOf("db", "10.0.0.1:31000 local alloc=a"))
		w.start(k, testRange)
		expect(t, "as recorded before", k.leads("db"), "0: 10.0.0.1:31000*1")
		report("172.26.64.2:80", time.Now())
		report("172.26.64.3:80", time.Now())
		expect(t, "as reported after another change", k.leads("db"), "0: 172.26.64.3:80*1")
	})
}

func TestSecondRouterOnANodeWaitsItsTurn(t *testing.T) {
	story(t, "", func(t *testing.T, w *world, k *fakeKernel) {
		k.holder = errors.New("another process")
		k.rules = rules{candidates(testRange, keyOf("db"))[0]: {holder: keyOf("db")}}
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
		first, twin, ports := named(0, 1, 0).Service, named(1, 0, 0).Service, named(4, 5, 0).Service
		w.register(serviceOf(first, "10.0.0.1:1"))
		r, _ := w.start(k, tinyRange)
		for _, port := range []string{"2", "3"} {
			synctest.Wait()
			newcomer := serviceOf(twin, "10.0.0.2:"+port)
			newcomer.Registrations[0].Created++
			w.register(newcomer, serviceOf(ports, "10.0.0.3:1 alloc=a", "10.0.0.3:"+port+" alloc=a"))
		}
		expect(t, "the newcomer", problemOf(r, twin), problemNoAddress)
		expect(t, "several ports", fmt.Sprint(r.Address(keyOf(ports))), fmt.Sprint(netip.Addr{}, problemAmbiguous, true))
		expect(t, "the first", problemOf(r, first), "")
		expect(t, "warnings", w.countLogged("has no virtual address"), 2)
		expect(t, "stats", r.Stats().Services, [states]int{Routed: 1, NoAddress: 1, Ambiguous: 1})
	})
}
