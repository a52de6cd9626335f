package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/state"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	// changesInTurn come turnGap apart, which is longer than a follower merges changes to its records for.
	// One alone would be lost in what a follower does at rest.
	changesInTurn = 16
	turnGap       = 150 * time.Millisecond
	// settleTime is longer than a follower puts off any work for: it saves its state once a second.
	settleTime = 1250 * time.Millisecond
	realPeers  = 2
)

// The kinds of step.
const (
	atRest     = "A second at rest"
	leaves     = "An instance leaves"
	comes      = "One comes, and gets its verdict"
	firstQuery = "The first query after that"
	collection = "A garbage collection"
	unmeasured = ""
)

// followerPair is a real hub and its real follower, the first two peers of a herd. The instances that
// change are of the peers' own service, which gives a follower the most to do.
type followerPair struct {
	*herd
	hub, follower inspectedServer
	// instances are registered, and departed have left. The last of those to have come or left is changed.
	instances, departed []registry.Registration
	changed             registry.Registration

	// cpu and wall are the follower's times for each kind of step, up to countedCPU and countedAt.
	cpu, wall  map[string]time.Duration
	countedCPU time.Duration
	countedAt  time.Time
	// garbage is the bytes that it has allocated, up to countedBytes. A collection leaves room for so many more.
	garbage            map[string]float64
	countedBytes, room float64
}

// oneChange measures what one changed instance costs a follower's process, in a service and in one of ten times its size.
func (b *bench) oneChange() {
	small, large := b.startFollowerPair(b.services), b.startFollowerPair(b.services*scaleFactor)
	// Only the hubs are asked about a change, so that no query adds to a follower's time.
	step := func(kind string, act func(*followerPair, *bench), pause time.Duration) {
		for _, p := range [...]*followerPair{small, large} {
			if act != nil {
				act(p, b)
			}
		}
		time.Sleep(pause)
		small.count(b, kind)
		large.count(b, kind)
	}
	// A collection would fall into one step in hundreds. So it is run between them, and each pays for the garbage that it made.
	collect := func(after string) {
		step(collection, func(p *followerPair, b *bench) { p.collect(b, after) }, 0)
		step(unmeasured, nil, turnGap)
	}
	turns, each := max(b.rounds/8, 1), min(changesInTurn, b.services-realPeers)
	step(unmeasured, func(p *followerPair, b *bench) { p.collect(b, unmeasured) }, 2*settleTime)
	step(unmeasured, func(p *followerPair, b *bench) { p.collect(b, unmeasured) }, turnGap)
	for range turns {
		step(atRest, nil, 2*settleTime)
		collect(atRest)
		for range each {
			step(leaves, (*followerPair).removeInstance, turnGap)
		}
		step(leaves, nil, settleTime)
		collect(leaves)
		for range each {
			step(comes, (*followerPair).addInstance, turnGap)
			step(firstQuery, (*followerPair).askForService, 0)
		}
		step(comes, nil, settleTime)
		step(unmeasured, func(p *followerPair, b *bench) { p.await(b, p.follower, p.changed.Address) }, 0)
		collect(comes)
	}

	heading := func(p *followerPair) string { return figure(float64(len(p.instances))) + " instances, µs" }
	row := func(kind string) []string {
		few, many := small.beyondRest(kind, turns)/float64(turns*each), large.beyondRest(kind, turns)/float64(turns*each)
		return append(atMost(2).row(kind, series{many / few}), figure(few), figure(many))
	}
	b.table("A follower's CPU for one changed instance", []string{"", "Target", "Ratio", heading(small), heading(large)},
		row(leaves), row(comes), row(firstQuery),
		[]string{atRest, "", figure(large.restRate() / small.restRate()), figure(small.restRate()), figure(large.restRate())})
}

// count puts the follower's time since the last call down to a kind of step.
func (p *followerPair) count(b *bench, kind string) {
	cpu, now := b.cpuTime(p.follower.PID()), time.Now()
	p.cpu[kind] += cpu - p.countedCPU
	p.wall[kind] += now.Sub(p.countedAt)
	p.countedCPU, p.countedAt = cpu, now
}

// restRate is in microseconds a second.
func (p *followerPair) restRate() float64 {
	return microseconds(p.cpu[atRest]) / p.wall[atRest].Seconds()
}

func (p *followerPair) collect(b *bench, after string) {
	stats := p.follower.collect(b)
	p.garbage[after] += stats("TotalAlloc") - p.countedBytes
	p.countedBytes, p.room = stats("TotalAlloc"), stats("NextGC")-stats("HeapAlloc")
}

// beyondRest returns the microseconds for all steps of a kind, with their part of the collections.
func (p *followerPair) beyondRest(kind string, turns int) float64 {
	const collectionsInTurn = 3
	cpu := func(kind string) float64 {
		return max(microseconds(p.cpu[kind])-p.restRate()*p.wall[kind].Seconds(), 1)
	}
	return cpu(kind) + max(p.garbage[kind]-p.garbage[atRest], 0)/p.room*cpu(collection)/float64(collectionsInTurn*turns)
}

// passChecks answers for allocations whose one check has passed since they registered.
func passChecks(r *http.Request) http.Handler {
	if !strings.HasSuffix(r.URL.Path, "/checks") {
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"up": {"ID": "up", "Check": "up", "Service": %q, "Task": "coredns", "Status": "success", "Timestamp": %d}}`, peersService.Service, time.Now().Unix()+1)
	})
}

// startFollowerPair gives both the options of the shipped job, but for virtual, capture and its short names.
func (b *bench) startFollowerPair(nodes int) *followerPair {
	p := &followerPair{herd: b.newHerd(nodes, nil), cpu: map[string]time.Duration{}, wall: map[string]time.Duration{}, garbage: map[string]float64{}}
	p.allocs[0] = nodeID(0) // The first ID, so that the hub keeps its rank beside another peer on its node.
	for rank := range nodes {
		instance := p.instance(peersService, rank)
		instance.Created, instance.Tags = 1, []string{instance.Alloc}
		p.instances = append(p.instances, instance)
	}
	p.nomad.Set(peersService.Namespace, peersService.Service, p.instances...)
	agent := p.nomad.NewAgent()
	b.Cleanup(agent.Close)
	agent.Intercept(passChecks)
	url, err := agent.Listen()
	rig.Must(b, err)
	keys := rig.WriteFile(b, rig.Dir(b), "keys", benchSecret)
	dir := rig.Dir(b)
	stateFile := func(rank int) string { return filepath.Join(dir, fmt.Sprint("state-", rank)) }
	start := func(rank int) inspectedServer {
		stanza := nomadStanza(url,
			"health", "node_names", "explain 127.0.0.0/8", "state "+stateFile(rank), "status_page "+rig.Loopback(rig.Port(b)),
			"local_node "+p.nodes[rank], "locality near node="+p.nodes[rank]+" dc1 home",
			fmt.Sprintf("peers %s {\nlisten %s\nkey_file %s\nhubs 1\n}", peersService.Service, p.address(rank), keys))
		profiler, env := rig.Loopback(rig.Port(b)), append(rig.JobEnvironment(b), "GODEBUG=memprofilerate=0")
		return inspectedServer{coreDNS{binary: b.binary, block: []string{"pprof " + profiler, stanza}, env: env}.start(b), profiler}
	}
	p.hub = start(0)
	p.follower = start(1)
	p.follower.WaitForLog(b, "Following the hub")
	// If the nodes come after the first save, the start ends with another, up to a minute later.
	p.follower.WaitUntil(b, func() error {
		saved, err := state.Load(stateFile(1), math.MaxInt)
		if err == nil && !saved.Clusters[0].Dump.Status.NodesLoaded {
			return errors.New("the state file has no nodes yet")
		}
		return err
	})
	return p
}

func (p *followerPair) removeInstance(b *bench) {
	at := realPeers + rand.IntN(len(p.instances)-realPeers)
	p.changed = p.instances[at]
	p.instances, p.departed = slices.Delete(p.instances, at, at+1), append(p.departed, p.changed)
	p.nomad.Set(peersService.Namespace, peersService.Service, p.instances...)
	p.await(b, p.hub, "NXDOMAIN")
}

// addInstance puts it on the hub's node, whose peer polls a new instance at once.
func (p *followerPair) addInstance(b *bench) {
	p.changed, p.departed = replaceOne(p.departed, p.port)[0], p.departed[1:]
	p.changed.Node, p.changed.Created, p.changed.Tags = p.nodes[0], 0, []string{p.changed.Alloc}
	p.nomad.Set(peersService.Namespace, peersService.Service, append(p.instances, p.changed)...)
	// Nomad has given it its index.
	registered := p.nomad.Services()[peersService]
	p.instances = append(p.instances, registered[slices.IndexFunc(registered, func(r registry.Registration) bool { return r.ID == p.changed.ID })])
	p.await(b, p.hub, p.changed.Address)
}

// await asks for the tag that only the changed instance has. Unlike its allocation's name, that shows the verdict.
func (p *followerPair) await(b *bench, s inspectedServer, want string) {
	rig.DNSAt(s.address).Await(b, p.changed.Tags[0]+"."+peersName, dns.TypeA, want)
}

var peersName = peersService.Service + ".service." + peersService.Namespace + ".nomad"

func (p *followerPair) askForService(b *bench) {
	rig.DNSAt(p.follower.address).Query(b, peersName, dns.TypeA)
}
