package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// herd measures one real hub of a large cluster, with health on and the job's memory, when its followers all come at once.
func (b *bench) herd() {
	usual := max(b.services*3/10, 2) // The followers of one hub, by default.
	rows := [][]string{{"Nodes", "Registrations", "Followers", "Seconds", "Hub's CPU, s", "Reports each", "Peak memory, MiB"}}
	join := func(nodes, followers int, services []registry.Service, then func(*bench, *herd)) {
		b.scoped(func(b *bench) {
			h := b.startHerd(nodes, services)
			rows = append(rows, h.join(b, followers))
			b.Logf("%q", rows[len(rows)-1])
			then(b, h)
		})
	}
	nothing := func(*bench, *herd) {}
	join(min(b.services, 20), min(b.services, 20), pairs(b.services*smallServices*scaleFactor), nothing)
	join(5*b.services, usual, nil, nothing)
	join(10*b.services, max(usual/10, 2), nil, (*bench).rollHerd)
	b.table("Followers that join one hub at once", rows...)
}

// herd is a real hub, and followers that speak the protocol but hold no records, of which one machine could not hold enough.
type herd struct {
	nomad *nomadtest.Cluster
	agent *nomadtest.Agent
	hub   server
	nodes []string
	// job has the services of the DNS job itself, which have an instance on each node.
	job           []registry.Service
	registrations int
	address       string
	secrets       secret.Ring

	// These add up over the followers. current counts snapshots and changes that have arrived whole.
	current, reports atomic.Int64
	followers        int64
}

func (b *bench) startHerd(nodes int, services []registry.Service) *herd {
	first := rig.Ports(b, 2)
	h := &herd{nomad: nomadtest.NewCluster(), address: rig.Loopback(first), nodes: rankedNodes(nodes + 2)}
	for _, name := range []string{peersService.Service, "coredns", "coredns-metrics"} {
		service := registry.Service{Key: registry.Key{Namespace: peersService.Namespace, Service: name}}
		for i := range nodes {
			r := registry.Registration{Job: "coredns", Created: 1, Node: h.nodes[i], Address: fmt.Sprintf("127.1.%d.%d", i/250, 1+i%250), Port: first + 1}
			if i == 0 {
				r.Address, r.Port = "127.0.0.1", first
			}
			service.Registrations = append(service.Registrations, inAllocation(r, name, h.nodes[i]))
		}
		h.job = append(h.job, service)
	}
	for _, s := range slices.Concat(h.job, services) {
		h.nomad.Set(s.Key.Namespace, s.Key.Service, s.Registrations...)
		h.registrations += len(s.Registrations)
	}
	h.agent = h.nomad.NewAgent()
	b.Cleanup(h.agent.Close)
	url, err := h.agent.Listen()
	rig.Must(b, err)
	rig.Must(b, h.secrets.Set([]string{benchSecret}))
	option := fmt.Sprintf("peers %s {\nlisten %s\nkey_file %s\n}", peersService.Service, h.address, rig.WriteFile(b, rig.Dir(b), "keys", benchSecret))
	h.hub = coreDNS{block: []string{nomadStanza(url, "health", "local_node "+h.nodes[0], option)}, env: rig.JobEnvironment(b)}.start(b)
	return h
}

// rankedNodes returns IDs in the order in which their peers become hubs.
func rankedNodes(count int) (nodes []string) {
	for range count {
		nodes = append(nodes, newUUID())
	}
	slices.SortFunc(nodes, func(a, b string) int {
		first, second := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
		return bytes.Compare(first[:], second[:])
	})
	return nodes
}

func inAllocation(r registry.Registration, service, alloc string) registry.Registration {
	r.Alloc, r.ID = alloc, fmt.Sprintf("_nomad-task-%s-coredns-%s-port", alloc, service)
	return r
}

// join returns a row of the table. A first follower makes the hub poll all other nodes, and so hold a report on each.
func (h *herd) join(b *bench, followers int) []string {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	b.Cleanup(func() {
		cancel()
		running.Wait()
	})
	start := func(number int) {
		running.Go(func() {
			for ok := true; ok; ok = wait.Sleep(ctx, wait.Jitter(time.Second/2, 2*time.Second)) {
				_ = h.follow(ctx, number) // As when too many shake hands at once.
			}
		})
	}
	start(1)
	h.await(b, 1)
	time.Sleep(b.rest / 4)

	began, before := time.Now(), b.cpuTime(h.hub.PID())
	for i := range followers {
		start(2 + i)
	}
	h.await(b, int64(1+followers))
	h.followers = int64(1 + followers)
	return []string{
		figure(float64(len(h.job[0].Registrations))), figure(float64(h.registrations)), figure(float64(followers)),
		figure(time.Since(began).Seconds()), figure((b.cpuTime(h.hub.PID()) - before).Seconds()),
		figure(float64(h.reports.Load()) / float64(h.followers)), figure(b.peakMemory(h.hub.PID())),
	}
}

func (h *herd) await(b *bench, count int64) {
	for deadline := time.Now().Add(5 * rig.Patience); h.current.Load() < count; time.Sleep(10 * time.Millisecond) {
		if !h.hub.Running() || time.Now().After(deadline) {
			b.Fatalf("only %d of %d snapshots and changes have arrived", h.current.Load(), count)
		}
	}
}

// follow returns why the hub no longer feeds it.
func (h *herd) follow(ctx context.Context, number int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := grpc.NewClient("passthrough:///"+h.address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			plain, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				return nil, err
			}
			return h.secrets.Client(ctx, plain)
		}))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	feed, err := wire.Follow(ctx, conn)
	if err != nil {
		return err
	}
	go sendAsFollower(ctx, feed, h.nodes[number])
	for hasServices := false; ; {
		message, err := feed.Recv()
		if err != nil {
			return err
		}
		change := message.GetChange()
		hasServices = hasServices || len(change.GetServices()) > 0
		if change.GetStatus() != nil && hasServices {
			h.current.Add(1)
			hasServices = false
		}
		if message.GetReport() != nil {
			h.reports.Add(1)
		}
	}
}

func sendAsFollower(ctx context.Context, feed wire.Feed, node string) {
	// As the protocol has it: the home cluster, with all namespaces, no filter, no nodes, and health.
	selection := sha256.Sum256(fmt.Appendf(nil, "%q %q", peersService, []string{`"home" "" [] "" false true`}))
	hello := &wire.Hello{Version: wire.Version, Selection: fmt.Sprintf("%x", selection), Peer: &wire.Peer{Node: node}, Held: &wire.Held{}}
	_ = feed.Send(&wire.Upstream{Hello: hello})
	_ = feed.Send(&wire.Upstream{Report: &wire.Report{Cluster: "home", Node: []byte(node), By: []byte(node), Made: time.Now().UnixNano()}})
	for wait.Sleep(ctx, 2*time.Second) {
		_ = feed.Send(&wire.Upstream{Ping: 1})
	}
}

// rollHerd replaces the job's allocation on one node after another, as an update of the job does.
func (b *bench) rollHerd(h *herd) {
	before, requests := b.cpuTime(h.hub.PID()), h.agent.Requests()
	steps := min(b.rollout, len(h.job[0].Registrations)-1)
	for step := range steps {
		alloc, at := newUUID(), len(h.job[0].Registrations)-1-step
		for _, leaves := range []bool{true, false} {
			for _, s := range h.job {
				arrived := h.current.Load()
				s.Registrations[at] = inAllocation(s.Registrations[at], s.Key.Service, alloc)
				if leaves {
					h.nomad.Set(s.Key.Namespace, s.Key.Service, slices.Delete(slices.Clone(s.Registrations), at, at+1)...)
				} else {
					h.nomad.Set(s.Key.Namespace, s.Key.Service, s.Registrations...)
				}
				h.await(b, arrived+h.followers)
			}
		}
	}
	each := func(total float64) string { return figure(total / float64(steps)) }
	reads := func(endpoint string) string { return each(float64(h.agent.Requests()[endpoint] - requests[endpoint])) }
	b.table(fmt.Sprintf("An update of the job on %d nodes: what each node costs a hub with %d followers", len(h.job[0].Registrations), h.followers),
		[]string{"Hub's CPU, s", "Lists of services", "Reads of a service", "Peak memory in all, MiB"},
		[]string{each((b.cpuTime(h.hub.PID()) - before).Seconds()), reads("list"), reads("service"), figure(b.peakMemory(h.hub.PID()))})
}
