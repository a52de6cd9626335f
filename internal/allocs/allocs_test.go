package allocs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

var (
	nodeIP = netip.MustParseAddr("10.0.0.11")
	taskIP = netip.MustParseAddr("172.26.64.2")
)

// node stands in for the kernel and for Nomad. The lab holds a Tracker to the real ones.
type node struct {
	mu        sync.Mutex
	announced bool
	lastIndex int32
	networks  map[link]*network
	owners    map[string]registry.Owner
	nomadDown bool
	requests  int
	logged    []string
	// meanwhile, if set, runs in the middle of a survey.
	meanwhile func()
}

type network struct {
	ip netip.Addr
	// allocs is nil until a process runs in it.
	allocs []string
}

func newNode() *node {
	return &node{networks: map[link]*network{}, owners: map[string]registry.Owner{}}
}

func (n *node) do(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

// connect gives an address to a new network, in place of any that had it.
func (n *node) connect(ip netip.Addr) *network {
	added := &network{ip: ip}
	n.do(func() {
		maps.DeleteFunc(n.networks, func(_ link, old *network) bool { return old.ip == ip })
		n.lastIndex++
		// The kernel uses the ID of a network namespace again.
		n.networks[link{index: n.lastIndex, netns: int32(ip.As4()[3]), farIndex: 2}], n.announced = added, true
	})
	return added
}

// start runs a task in a network, which the kernel does not announce.
func (n *node) start(in *network, namespace string) {
	n.do(func() {
		alloc := fmt.Sprint("alloc-", len(n.owners))
		n.owners[alloc], in.allocs = registry.Owner{Namespace: namespace, Job: "web"}, append(in.allocs, alloc)
	})
}

func (n *node) changed() (announced bool) { n.do(func() { announced = n.announced }); return announced }
func (n *node) forgetChanges()            { n.do(func() { n.announced = false }) }
func (n *node) close()                    {}

func (n *node) ownAddresses() ([]netip.Addr, error) { return []netip.Addr{nodeIP}, nil }

func (n *node) links() (links []link, _ error) {
	n.do(func() { links = slices.Collect(maps.Keys(n.networks)) })
	return links, nil
}

func (n *node) addresses(l link) (addresses []netip.Addr) {
	n.do(func() {
		for other, network := range n.networks {
			if other.netns == l.netns {
				addresses = append(addresses, network.ip)
			}
		}
	})
	return addresses
}

func (n *node) allocations(wanted map[int32]bool) map[int32][]string {
	found, meanwhile := map[int32][]string{}, func() {}
	n.do(func() {
		for l, network := range n.networks {
			if wanted[l.netns] && network.allocs != nil {
				found[l.netns] = slices.Clone(network.allocs)
			}
		}
		if n.meanwhile != nil {
			meanwhile, n.meanwhile = n.meanwhile, nil
		}
	})
	meanwhile()
	return found
}

func (n *node) Owner(_ context.Context, alloc string) (owner registry.Owner, err error) {
	time.Sleep(5 * time.Millisecond)
	n.do(func() {
		if n.requests++; n.nomadDown {
			err = errors.New("no servers")
		}
		owner = n.owners[alloc]
	})
	return owner, err
}

func (n *node) Infof(format string, args ...any)  { n.Warningf(format, args...) }
func (n *node) Errorf(format string, args ...any) { n.Warningf(format, args...) }
func (n *node) Warningf(format string, args ...any) {
	n.do(func() { n.logged = append(n.logged, fmt.Sprintf(format, args...)) })
}

func (n *node) track(t *testing.T, file string) (tracker *Tracker, stop func()) {
	tracker = newTracker(Options{Nomad: n, File: file, Log: n}, n)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { tracker.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return tracker, stop
}

// ask does as a query does.
func ask(tracker *Tracker, ip netip.Addr) Client {
	if client := tracker.Known(ip); client.Kind != Unknown {
		return client
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return tracker.Identify(ctx, ip)
}

func expect(t *testing.T, tracker *Tracker, ip netip.Addr, kind Kind, namespace string) {
	t.Helper()
	if got := ask(tracker, ip); got.Kind != kind || got.Namespace != namespace {
		t.Errorf("%s is %+v, want the kind %d and %q", ip, got, kind, namespace)
	}
}

func TestEachKindOfClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode()
		tracker, _ := n.track(t, "")
		container, mixed := taskIP.Next(), taskIP.Next().Next()
		n.start(n.connect(taskIP), "shop")
		other := n.connect(container)
		n.do(func() { other.allocs = []string{} })
		joined := n.connect(mixed)
		n.start(joined, "shop")
		n.start(joined, "billing")

		expect(t, tracker, taskIP, Task, "shop")
		expect(t, tracker, container, Container, "")
		expect(t, tracker, mixed, Unknown, "")
		expect(t, tracker, nodeIP, Node, "")
		expect(t, tracker, nodeIP.Next(), Remote, "")
	})
}

func TestAnAddressNeverCarriesItsFormerNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, random := newNode(), rand.New(rand.NewPCG(1, 2))
		tracker, _ := n.track(t, "")
		pause := func() { time.Sleep([]time.Duration{0, time.Millisecond, 2 * time.Second}[random.IntN(3)]) }
		const starts = 1000
		for i := range starts {
			ip, namespace := netip.AddrFrom4([4]byte{172, 26, 64, byte(2 + random.IntN(3))}), fmt.Sprint("namespace-", i)
			network := n.connect(ip)
			pause()
			n.start(network, namespace)
			pause()
			for range 3 {
				expect(t, tracker, ip, Task, namespace)
			}
		}
		if n.requests != starts || len(tracker.owners.all()) > maxDeparted+4 {
			t.Errorf("%d starts took %d requests, and left %d allocations", starts, n.requests, len(tracker.owners.all()))
		}
	})
}

func TestAnAddressPassesOnDuringASurvey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode()
		n.start(n.connect(taskIP), "shop")
		tracker, _ := n.track(t, "")
		expect(t, tracker, taskIP, Task, "shop")
		n.start(n.connect(taskIP.Next()), "shop")
		n.do(func() { n.meanwhile = func() { n.start(n.connect(taskIP), "billing") } })
		tracker.wake.Send()
		time.Sleep(shortestRest)
		synctest.Wait()
		expect(t, tracker, taskIP, Task, "billing")
	})
}

func TestTasksOutliveARestartWhileNomadIsDown(t *testing.T) {
	file := filepath.Join(t.TempDir(), "allocs")
	synctest.Test(t, func(t *testing.T) {
		n := newNode()
		_, stop := n.track(t, file)
		network := n.connect(taskIP)
		time.Sleep(time.Minute) // As while an image is pulled. The task then asks for nothing.
		n.start(network, "shop")
		time.Sleep(longestPause + checkInterval)
		n.do(func() { n.nomadDown = true })
		stop()

		tracker, _ := n.track(t, file)
		expect(t, tracker, taskIP, Task, "shop")
		n.start(n.connect(taskIP), "billing")
		expect(t, tracker, taskIP, Unknown, "")
		time.Sleep(10 * time.Minute)
		n.do(func() {
			if n.nomadDown = false; len(n.logged) != 1 || !strings.Contains(n.logged[0], "no servers") || n.requests > 40 {
				t.Errorf("%d requests, and the log has %q", n.requests, n.logged)
			}
		})
		time.Sleep(longestRetry)
		expect(t, tracker, taskIP, Task, "billing")
	})
}

func TestFileOfVersion1Opens(t *testing.T) {
	got, err := load("testdata/version1.json")
	want := map[string]registry.Owner{
		"aaaaaaaa-0000-4000-8000-000000000001": {Namespace: "shop", Job: "web"},
		"bbbbbbbb-0000-4000-8000-000000000002": {Namespace: "Billing", Job: "report/periodic-1767225600"},
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestADamagedFileIsIgnored(t *testing.T) {
	for _, content := range []string{"", `{"version":1,"allocations":{"alloc-0":{"names`, `{"version":2,"allocations":{"alloc-0":{"namespace":"billing"}}}`} {
		file := filepath.Join(t.TempDir(), "allocs")
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		synctest.Test(t, func(t *testing.T) {
			n := newNode()
			n.start(n.connect(taskIP), "shop")
			tracker, stop := n.track(t, file)
			expect(t, tracker, taskIP, Task, "shop")
			if stop(); len(n.logged) != 1 || !strings.Contains(n.logged[0], file) {
				t.Errorf("for %q the log has %q", content, n.logged)
			}
		})
	}
}
