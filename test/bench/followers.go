package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	// crowdPerService makes 10,000 followers of the usual 1,000 services.
	crowdPerService = 10
	// crowdBatch is how many simulated followers start at a time.
	crowdBatch = 50
	// changesPerTrial is how many changes each DNS server is timed on, for each of the trials.
	changesPerTrial = 10
)

// realPeer is bin/coredns, with its metrics and Go's profiler.
type realPeer struct {
	inspectedServer
	metrics *rig.CoreDNS
}

func (b *bench) startRealPeer(nomad taskAPI, options ...string) realPeer {
	profiler, metrics := rig.Loopback(rig.Port(b)), &rig.CoreDNS{MetricsPort: rig.Port(b)}
	block := []string{"pprof " + profiler, "prometheus " + rig.Loopback(metrics.MetricsPort), nomad.stanza(options...)}
	return realPeer{inspectedServer{coreDNS{block: block}.start(b), profiler}, metrics}
}

// followers measures what it costs to follow a hub, and to be one.
func (b *bench) followers() {
	b.scoped((*bench).timeFollower)
	b.scoped((*bench).timeCrowd)
	b.scoped((*bench).weighFollower)
}

// timeFollower compares three real DNS servers: one that stands alone, a hub, and its follower.
func (b *bench) timeFollower() {
	type entrant struct {
		name     string
		server   realPeer
		requests float64
		delays   series
	}
	changes := b.trials * changesPerTrial
	services := newServices("svc", 3*changes, instancesEach)
	nomad := b.startTaskAPI(registeringJob(services))
	addresses := b.registerPeers(nomad, 2)
	start := func(name string, options ...string) *entrant {
		c := b.startRealPeer(nomad, options...)
		time.Sleep(b.rest / 5) // Whatever a start asks for late counts too.
		return &entrant{name: name, server: c, requests: c.metrics.Metric(b, "coredns_nomad_api_requests_total")}
	}
	alone, hub := start("Standing alone"), start("Hub", peersOption(addresses[0], "hubs 1"))
	follower := start("Follower", peersOption(addresses[1], "hubs 1"))
	follower.server.metrics.AwaitMetric(b, 1, "coredns_nomad_peer_role", "role=follower")

	remover, count := b.nomadRemover(nomad.Nomad), len(services)
	interleave(changes, []*entrant{alone, hub, follower}, func(e *entrant) {
		s := services[0]
		services = services[1:]
		remove := remover(s)
		time.Sleep(changeGap)
		delay, err := timeChange(rig.DNSAt(e.server.address), s.name+".service.nomad", s, remove)
		rig.Must(b, err)
		e.delays.add(delay)
	})

	rows := [][]string{{"Server", "Requests at its start", "Write to answer, ms", "90th percentile"}}
	for _, e := range []*entrant{alone, hub, follower} {
		rows = append(rows, []string{e.name, figure(e.requests), e.delays.String(), figure(e.delays.quantile(0.9))})
	}
	b.table(fmt.Sprintf("%d services and %d changes for each DNS server, through the Task API with ACLs", count, changes), rows...)
	b.table("A follower", []string{"Figure", "Target", "Result"},
		atMost(5).row("Median delay beyond that of a DNS server that stands alone, ms", series{follower.delays.median() - alone.delays.median()}),
		atMost(5).row("Requests at its start", series{follower.requests}))
}

// crowd is many followers of one hub, in this process. Each is the plugin's own code on a
// TCP connection of its own, without the record set and the DNS server.
type crowd struct {
	size     int64
	interner *registry.Interner
	// arrived counts the followers that have the latest change, and complete gets the time of the last.
	arrived  atomic.Int64
	complete chan time.Time
	// strayed counts those that have given up on the hub.
	strayed atomic.Int64
}

// timeCrowd puts all followers on one real hub, where the default would spread them over 34.
func (b *bench) timeCrowd() {
	services := newServices("svc", 2*b.trials, instancesEach)
	nomad := b.startTaskAPI(registeringJob(services))
	address := b.registerPeers(nomad, 1)[0]
	hub, alone := b.startRealPeer(nomad, peersOption(address)), b.startRealPeer(nomad)
	remover := b.nomadRemover(nomad.Nomad)
	var aloneDelays, delays, cpu series
	for _, s := range services[:b.trials] {
		delay, err := timeChange(rig.DNSAt(alone.address), s.name+".service.nomad", s, remover(s))
		rig.Must(b, err)
		aloneDelays.add(delay)
	}

	c := &crowd{size: int64(b.services * crowdPerService), interner: registry.NewInterner(), complete: make(chan time.Time, 1)}
	liveBefore, residentBefore := hub.liveMemory(b), b.residentMemory(hub.PID())
	b.startCrowd(c, address)
	hub.metrics.AwaitMetric(b, float64(c.size), "coredns_nomad_peer_followers")
	runtime.GC()
	idleBefore := b.cpuTime(hub.PID())
	time.Sleep(b.rest / 5)
	idle := (b.cpuTime(hub.PID()) - idleBefore).Seconds() / (b.rest / 5).Seconds()

	for _, s := range services[b.trials:] {
		remove := remover(s)
		time.Sleep(b.rest / 20)
		c.arrived.Store(0)
		started, before := time.Now(), b.cpuTime(hub.PID())
		rig.Must(b, remove())
		select {
		case last := <-c.complete:
			delays.add(last.Sub(started).Seconds() * 1000)
			cpu.add((b.cpuTime(hub.PID()) - before).Seconds() * 1000)
		case <-time.After(rig.Patience):
			b.Fatalf("a change has reached only %d of %d followers", c.arrived.Load(), c.size)
		}
	}
	each := func(bytes float64) series { return series{bytes / 1024 / float64(c.size)} }
	resident := each(b.residentMemory(hub.PID()) - residentBefore)
	b.table(fmt.Sprintf("%s simulated followers of one hub, which reads the Task API with ACLs", figure(float64(c.size))),
		[]string{"Figure", "Target", "Result"},
		atMost(1000).row("Write to the last follower, ms", delays),
		atMost(1000).row("The slowest of those", series{delays.quantile(1)}),
		[]string{"Write to the answer of a DNS server that stands alone, ms", "", aloneDelays.String()},
		[]string{"The hub's CPU for a change, ms", "", cpu.String()},
		[]string{"The hub's CPU at rest, cores", "", figure(idle)},
		atMost(0).row("Times that a follower gave up on the hub", series{float64(c.strayed.Load())}),
		atMost(100).row("The hub's heap and stacks for each follower, KiB", each(hub.liveMemory(b)-liveBefore)),
		atMost(100).row("The hub's resident memory for each follower, KiB", resident))
}

func (b *bench) startCrowd(c *crowd, hub netip.AddrPort) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	b.Cleanup(func() {
		cancel()
		running.Wait()
	})
	var batch []chan struct{}
	for i := range c.size {
		loaded := make(chan struct{})
		g := peers.New(c.followerOptions(hub, benchLog{b}, sync.OnceFunc(func() { close(loaded) })))
		running.Go(func() { g.Run(ctx) })
		batch = append(batch, loaded)
		if len(batch) == crowdBatch || i == c.size-1 {
			for _, loaded := range batch {
				b.awaitLoaded(loaded)
			}
			batch = nil
		}
	}
}

func (c *crowd) followerOptions(hub netip.AddrPort, log registry.Logger, markLoaded func()) peers.Options {
	isLoaded := false
	onUpdate := func(update registry.Update) {
		if isLoaded && len(update.Services) > 0 && c.arrived.Add(1) == c.size {
			c.complete <- time.Now()
		}
		isLoaded = update.Status.Loaded
		if isLoaded {
			markLoaded()
		}
	}
	return peers.Options{
		Service: peersService, Secrets: secret.Options{Variable: fixedSecret{}, Log: log}, Dial: peers.DialFrom(netip.Addr{}), Log: log,
		Interner: c.interner,
		Choose: func(context.Context, registry.Key, int) ([]registry.Registration, error) {
			return []registry.Registration{{Address: hub.Addr().String(), Port: int(hub.Port())}}, nil
		},
		Clusters: []peers.Cluster{{
			Name: "home", OnUpdate: onUpdate,
			Watch:       func(registry.Dump) registry.Source { return c },
			LeaderIndex: func(context.Context, registry.Key) (uint64, error) { return 0, errors.ErrUnsupported },
		}},
	}
}

// Run stands for the watch, which no simulated follower should need.
func (c *crowd) Run(ctx context.Context, _ func(registry.Update)) {
	c.strayed.Add(1)
	<-ctx.Done()
}

// fixedSecret spares the server a request from each simulated follower.
type fixedSecret struct{}

func (fixedSecret) Read(context.Context) (string, error)           { return benchSecret, nil }
func (fixedSecret) Create(context.Context, string) (string, error) { return "", errors.ErrUnsupported }

// liveMemory returns the bytes of heap and goroutine stacks that outlast a garbage collection.
func (c realPeer) liveMemory(b *bench) float64 {
	return c.liveHeap(b) + c.metrics.Metric(b, "go_memstats_stack_inuse_bytes")
}

var residentLine = regexp.MustCompile(`VmRSS:\s+(\d+) kB`)

func (b *bench) residentMemory(pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	rig.Must(b, err)
	return 1024 * number(string(residentLine.FindSubmatch(status)[1]))
}

// weighFollower compares the memory of three DNS servers with the large record set, in the job's settings.
// The follower has then read a second snapshot, of the data that it already held.
func (b *bench) weighFollower() {
	services := newServices("svc", b.services*scaleFactor, scaleInstances)
	cluster, url := b.startFakeNomad(services)
	first := rig.Ports(b, 2)
	cluster.Set(peersService.Namespace, peersService.Service, registry.Registration{Address: "127.0.0.1", Port: first})
	keys := rig.WriteFile(b, rig.Dir(b), "keys", benchSecret)
	start := func(options ...string) inspectedServer {
		profiler := rig.Loopback(rig.Port(b))
		settings := coreDNS{block: []string{"pprof " + profiler, nomadStanza(url, options...)}, env: rig.JobEnvironment(b)}
		return inspectedServer{settings.start(b), profiler}
	}
	peer := func(port int) inspectedServer {
		return start(fmt.Sprintf("peers %s {\nlisten %s\nkey_file %s\n}", peersService.Service, rig.Loopback(port), keys))
	}
	alone, hub := start(), peer(first)
	follower := peer(first + 1)

	// A secret that is replaced outright ends the connection.
	follower.ClearLog()
	rig.WriteFile(b, filepath.Dir(keys), "keys", benchSecret+"-2")
	follower.WaitForLog(b, "Following the hub")
	cluster.Set("default", "last", registry.Registration{Address: "192.0.2.1", Port: 80})
	rig.DNSAt(follower.address).Await(b, "last.service.nomad", dns.TypeA, "192.0.2.1")

	members := []inspectedServer{alone, hub, follower}
	var peak, live []series
	for _, c := range members {
		peak, live = append(peak, series{b.peakMemory(c.PID())}), append(live, series{c.liveHeap(b) / (1 << 20)})
	}
	b.table(fmt.Sprintf("Memory with %s registrations, from a fake Nomad", figure(float64(len(services)*scaleInstances))),
		[]string{"Figure", "Target", "Standing alone", "Hub", "Follower"},
		[]string{"Live heap, MiB", "", live[0].String(), live[1].String(), live[2].String()},
		atMost(256).row("Peak memory, MiB", peak...))
}
