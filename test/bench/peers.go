package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/watch"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// defaultHubs is how many peers watch Nomad, of up to 900.
const defaultHubs = 3

// peers measures what DNS servers cost a real Nomad server through the Task API, with and without
// the peers option. It has a tenth of the services, or the DNS servers that stand alone would take
// many minutes to start.
func (b *bench) peers() {
	services := newServices("svc", max(b.services/scaleFactor, 1), instancesEach)
	nomad := b.startTaskAPI(registeringJob(services), b.rollingJob(0))
	b.awaitDeployment(nomad.Nomad, 0)
	addresses, pid := b.registerPeers(nomad, b.watchers), nomad.Servers[0].PID()

	rows := [][]string{{"DNS servers", "Start: server CPU, s", "Requests", "Rolling update: seconds", "Server CPU, s", "Requests"}}
	version := 0
	measure := func(name string, start func(*bench, *fleet)) (cpu float64) {
		b.scoped(func(b *bench) {
			b.Logf("%s", name)
			members, before := newFleet(b, ""), b.cpuTime(pid)
			start(b, members)
			time.Sleep(b.rest / 5) // A new watch checks its first load, a moment later.
			row := []string{name, figure((b.cpuTime(pid) - before).Seconds()), figure(total(members.takeRequests()))}

			version++
			started, before := time.Now(), b.cpuTime(pid)
			nomad.Submit(b, b.rollingJob(version))
			b.awaitDeployment(nomad.Nomad, version)
			members.awaitAgreement(nomad.Registrations(b, b.rollingJob(version)))
			cpu = (b.cpuTime(pid) - before).Seconds()
			rows = append(rows, append(row, figure(time.Since(started).Seconds()), figure(cpu), figure(total(members.takeRequests()))))
		})
		return cpu
	}
	alone := func(count int) func(*bench, *fleet) {
		return func(b *bench, members *fleet) {
			for range count {
				c := b.newMember(members, nomad)
				b.runUntilCleanup(func(ctx context.Context) { c.watch(registry.Dump{}).Run(ctx, c.onUpdate) })
				b.awaitLoaded(c.loaded)
			}
		}
	}

	measure("None", alone(0))
	few := measure(fmt.Sprintf("%d that stand alone", defaultHubs), alone(defaultHubs))
	together := measure(fmt.Sprintf("%d peers", b.watchers), func(b *bench, members *fleet) { b.startPeers(members, nomad, addresses) })
	apart := measure(fmt.Sprintf("%d that stand alone", b.watchers), alone(b.watchers))
	b.table(fmt.Sprintf("%d services and a rolling update of %d allocations, through the Task API with ACLs", len(services), b.rollout), rows...)
	b.table("The server's CPU in the rolling update", []string{"Figure", "Target", "Peers", "Standing alone"},
		atMost(2).row(fmt.Sprintf("%d peers, against %d that stand alone", b.watchers, defaultHubs), series{together / few}, series{apart / few}))
}

func total(counts map[string]int) (sum float64) {
	for _, count := range counts {
		sum += float64(count)
	}
	return sum
}

// member is a peer in this process, which serves no DNS. Nomad cannot tell it from a real one.
type member struct {
	client   *nomadapi.Client
	log      benchLog
	onUpdate func(registry.Update)
	loaded   chan struct{}
}

func (b *bench) newMember(f *fleet, nomad taskAPI) member {
	f.mu.Lock()
	number := len(f.rolling)
	f.rolling = append(f.rolling, nil)
	f.mu.Unlock()
	client, err := nomadapi.New(nomad.connection, nomadapi.Options{Observe: f.observe})
	rig.Must(b, err)
	b.Cleanup(client.Close)
	loaded := make(chan struct{})
	markLoaded := sync.OnceFunc(func() { close(loaded) })
	return member{client: client, log: benchLog{b}, loaded: loaded, onUpdate: func(update registry.Update) {
		f.note(number, update.Services)
		if update.Status.Synced {
			markLoaded()
		}
	}}
}

func (m member) watch(seed registry.Dump) registry.Source {
	return watch.New(watch.Options{Client: m.client, Seed: seed, Log: m.log, ObserveSync: func(watch.SyncKind, time.Duration) {}})
}

func (b *bench) runUntilCleanup(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	b.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func (b *bench) awaitLoaded(loaded <-chan struct{}) {
	select {
	case <-loaded:
	case <-time.After(rig.Patience):
		b.Fatalf("a DNS server has no data after %v", rig.Patience)
	}
}

// startPeers starts all the peers at once, and waits until only the hubs watch Nomad.
func (b *bench) startPeers(f *fleet, nomad taskAPI, addresses []netip.AddrPort) {
	var (
		groups  []*peers.Group
		members []member
	)
	for _, address := range addresses {
		listener, err := net.Listen("tcp", address.String())
		rig.Must(b, err)
		m := b.newMember(f, nomad)
		variable := nomadapi.Item{Client: m.client, Namespace: peersService.Namespace, Path: keyVariable, Name: "keys"}
		members, groups = append(members, m), append(groups, peers.New(peers.Options{
			Service: peersService, Listener: listener, Secrets: secret.Options{Variable: variable, Log: m.log},
			Choose: m.client.Choose, Dial: peers.DialFrom(address.Addr()), Interner: registry.NewInterner(), Log: m.log,
			Clusters: []peers.Cluster{{Name: "home", OnUpdate: m.onUpdate, Watch: m.watch, LeaderIndex: m.client.LeaderIndex}},
		}))
	}
	b.runUntilCleanup(func(ctx context.Context) { runAll(ctx, groups) })
	for _, m := range members {
		b.awaitLoaded(m.loaded)
	}
	hubs := min(defaultHubs, len(groups))
	rig.Eventually(b, func() error {
		isNoHub := func(g *peers.Group) bool { return !g.Watching() }
		isNoFollower := func(g *peers.Group) bool { return g.Status().Role != peers.Follower }
		if slices.ContainsFunc(groups[:hubs], isNoHub) || slices.ContainsFunc(groups[hubs:], isNoFollower) {
			return fmt.Errorf("the first %d peers are not the only hubs", hubs)
		}
		return nil
	})
}

// runAll stops the groups together, or those that are left would replace the hubs.
func runAll(ctx context.Context, groups []*peers.Group) {
	var running sync.WaitGroup
	for _, g := range groups {
		running.Go(func() { g.Run(ctx) })
	}
	running.Wait()
}
