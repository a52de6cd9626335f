package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/wait"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	// nodesPerService makes 5,000 nodes of the usual 1,000 services.
	nodesPerService = 5
	// largeFactor makes 95,000 registrations of them, with the job's own.
	largeFactor = 40
	// usualFollowers is the followers of one hub by default, for each 1,000 services.
	usualFollowers = 300
)

// herd measures one hub's part in a cluster of thousands of nodes, which two cores could not run whole.
// That hub and one follower are bin/coredns with the job's memory. All other peers and Nomad are simulated.
func (b *bench) herd() {
	nodes := nodesPerService * b.services
	var starts []herdStart
	for _, size := range []struct {
		name     string
		services int
	}{{"small", b.services}, {"large", largeFactor * b.services}} {
		if b.only.MatchString("herd/" + size.name) {
			b.Logf("%d nodes and %d services", nodes, size.services)
			b.scoped(func(b *bench) { starts = append(starts, b.startAtOnce(b.newHerd(nodes, pairs(size.services)))) })
		}
	}
	if len(starts) > 0 {
		b.compareStarts(nodes, starts)
	}
	if b.only.MatchString("herd/update") {
		b.scoped(func(b *bench) { b.updateJob(b.newHerd(2*nodes, nil)) })
	}
}

func (b *bench) compareStarts(nodes int, starts []herdStart) {
	bounded := func(what string, most atMost, of func(herdStart) float64) []string {
		var figures []series
		for _, start := range starts {
			figures = append(figures, series{of(start)})
		}
		return most.row(what, figures...)
	}
	plain := func(what string, of func(herdStart) float64) []string {
		row := []string{what, ""}
		for _, start := range starts {
			row = append(row, figure(of(start)))
		}
		return row
	}
	heading := plain("Registrations", func(s herdStart) float64 { return s.registrations })
	heading[1] = "Target"
	b.table(fmt.Sprintf("%s nodes start at once, with health on", figure(float64(nodes))), heading,
		plain("Followers that the hub takes", func(s herdStart) float64 { return s.followers }),
		plain("Others that it took at first, and dropped", func(s herdStart) float64 { return s.dropped }),
		plain("Reports that it sends, for each", func(s herdStart) float64 { return s.reports }),
		plain("The hub's CPU, s", func(s herdStart) float64 { return s.cpu }),
		bounded("The hub's peak memory, MiB", jobMemory, func(s herdStart) float64 { return s.memory }),
		bounded("Seconds until those that it took are current", 60, func(s herdStart) float64 { return s.seconds }),
		bounded("The real follower's requests until then", 2, func(s herdStart) float64 {
			return s.requests[otherRequest] + s.requests[checksRequest] + s.requests[jobRequest]
		}),
		plain("Its requests to start", func(s herdStart) float64 { return s.requests[otherRequest] }),
		plain("Its polls of its own node's checks", func(s herdStart) float64 { return s.requests[checksRequest] }),
		plain("Its reads of those allocations' jobs", func(s herdStart) float64 { return s.requests[jobRequest] }))
}

// herdStart is what the start of a whole cluster came to.
type herdStart struct {
	registrations, followers, reports, dropped, cpu, memory, seconds float64
	requests                                                         map[requestKind]float64
}

// startAtOnce takes the worst place: new peers know only 32 others, so at first all call on just three hubs.
func (b *bench) startAtOnce(h *herd) herdStart {
	began := time.Now()
	hub, follower := h.startPeer(b, 0), h.startPeer(b, len(h.nodes)-1)
	simulated := h.simulate(b, len(h.nodes)/defaultHubs, b.rest/4)
	h.awaitCurrent(b, hub, simulated)
	follower.Await(b, lastService+".service.nomad", dns.TypeA, lastAddress)

	followers := float64(simulated.following.Load())
	return herdStart{
		registrations: float64(h.registrations), followers: followers + 1, reports: float64(simulated.reports.Load()) / followers,
		dropped: float64(simulated.dropped.Load()), seconds: time.Since(began).Seconds(),
		cpu: b.cpuTime(hub.PID()).Seconds(), memory: b.peakMemory(hub.PID()), requests: follower.requests(),
	}
}

// simulate starts all peers but the real ones. So many call on the real hub, and the rest follow others.
// As on a real node, the job's own check is pending at first, and passes after a while.
func (h *herd) simulate(b *bench, callers int, pending time.Duration) *simulation {
	s := h.newSimulation(b)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	b.Cleanup(func() {
		cancel()
		running.Wait()
	})
	running.Go(func() { s.callAsHub(ctx) })
	for rank := 1; rank < len(h.nodes)-1; rank++ {
		s.unsettled.Add(1)
		settle := sync.OnceFunc(func() { s.unsettled.Add(-1) })
		passCheck := func(ctx context.Context, send func(*wire.Report)) {
			send(h.report(rank, "a check is pending"))
			if wait.Sleep(ctx, pending) {
				send(h.report(rank))
				settle()
			}
		}
		running.Go(func() {
			if rank <= callers && s.followUnlessFull(ctx, rank, passCheck) {
				return
			}
			// The other hubs take some seconds over their snapshots too.
			if wait.Sleep(ctx, wait.Jitter(0, pending)) {
				s.tell(ctx, &wire.Downstream{Presence: &wire.Presence{Joined: []*wire.Peer{h.peer(rank)}}})
				passCheck(ctx, func(report *wire.Report) { s.tell(ctx, &wire.Downstream{Report: report}) })
			}
		})
	}
	return s
}

// awaitCurrent waits until every node has passed its check, and a change made after that has reached each follower.
func (h *herd) awaitCurrent(b *bench, hub herdPeer, s *simulation) {
	await := func(what string, missing func() int64) {
		for deadline := time.Now().Add(2 * rig.Patience); missing() > 0; time.Sleep(10 * time.Millisecond) {
			if !hub.Running() || time.Now().After(deadline) {
				b.Fatalf("%d peers lack %s, after %d were dropped", missing(), what, s.dropped.Load())
			}
		}
	}
	await("a check that passes", s.unsettled.Load)
	h.nomad.Set("default", lastService, registry.Registration{Address: lastAddress, Port: 80, Tags: []string{"dns.health=ignore"}})
	await("the last change", s.behind.Load)
}

// updateJob replaces the job's allocation on one node after another. Like nearly all, those follow other hubs.
func (b *bench) updateJob(h *herd) {
	hub := h.startPeer(b, 0)
	s := h.simulate(b, max(usualFollowers*b.services/1000, 1), b.rest/4)
	h.awaitCurrent(b, hub, s)

	// Each node takes a few seconds to become healthy, and Nomad waits three more.
	period, steps := b.rest/3, min(b.rollout, len(h.nodes)/2)
	rows := [][]string{{"", "The hub's CPU, s", "Lists of services", "Reads of a whole service"}}
	measure := func(name string, periods int, step func(rank int)) {
		cpu, requests, ticks := b.cpuTime(hub.PID()), hub.agent.Requests(), time.NewTicker(period)
		defer ticks.Stop()
		for i := range periods {
			step(len(h.nodes) - 2 - i)
			<-ticks.C
		}
		each := func(total float64) string { return figure(total / float64(periods)) }
		count := func(endpoint string) string {
			return each(float64(hub.agent.Requests()[endpoint] - requests[endpoint]))
		}
		rows = append(rows, []string{name, each((b.cpuTime(hub.PID()) - cpu).Seconds()), count("list"), count("service")})
	}
	measure("At rest", 2, func(int) {})
	measure("For each node", steps, func(rank int) { h.replace(s, rank, period/10) })

	last := h.checked(len(h.nodes) - 1 - steps)
	hub.Await(b, fmt.Sprintf("%s.alloc.default.nomad", last.Alloc), dns.TypeA, last.Address)
	b.table(fmt.Sprintf("An update of the job on %s nodes, one every %s, for a hub with %d followers",
		figure(float64(len(h.nodes))), period.Round(time.Millisecond), s.following.Load()), rows...)
}

// replace makes each of a node's six changes by itself, and sends the reports of its new peer.
func (h *herd) replace(s *simulation, rank int, pause time.Duration) {
	ctx, peer := context.Background(), []*wire.Peer{h.peer(rank)}
	s.tell(ctx, &wire.Downstream{Presence: &wire.Presence{Left: peer}})
	h.allocs[rank] = newUUID()
	for _, isStart := range []bool{false, true} {
		for _, key := range h.job {
			instances := slices.DeleteFunc(slices.Clone(h.nomad.Services()[key]), func(r registry.Registration) bool { return r.Node == h.nodes[rank] })
			if isStart {
				instances = append(instances, h.instance(key, rank))
			}
			h.nomad.Set(key.Namespace, key.Service, instances...)
		}
		time.Sleep(pause)
	}
	h.created[rank] = h.checked(rank).Created
	s.tell(ctx, &wire.Downstream{Presence: &wire.Presence{Joined: peer}})
	for _, reasons := range [][]string{{"it is new"}, {"a check is pending"}, {""}, nil} {
		s.tell(ctx, &wire.Downstream{Report: h.report(rank, reasons...)})
		time.Sleep(pause)
	}
}
