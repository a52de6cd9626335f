package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// settleTime is longer than a follower merges changes for.
const settleTime = 150 * time.Millisecond

// hubNode has the lower rank. Its peer polls a new instance at once.
var hubNode, followerNode = nodeID(0), nodeID(1)

// followerPair is a real hub and its real follower, with health on, and one large service.
type followerPair struct {
	nomad         *nomadtest.Cluster
	hub, follower server
	large         registered
	// The follower's CPU time for each kind of step, in microseconds.
	idle, leaves, comes, firstQuery series
}

// oneChange measures what one changed instance costs a follower's process, in a service and in one of ten times its size.
func (b *bench) oneChange() {
	small, large := b.startFollowerPair(b.services), b.startFollowerPair(b.services*scaleFactor)
	interleave(b.rounds, []*followerPair{small, large}, func(p *followerPair) { p.replaceInstance(b) })

	heading := func(p *followerPair) string { return figure(float64(len(p.large.Registrations))) + " instances, µs" }
	// Means, since the garbage collector runs in only a few steps.
	row := func(what string, steps func(*followerPair) series) []string {
		few, many := max(steps(small).mean()-small.idle.median(), 1), max(steps(large).mean()-large.idle.median(), 1)
		return append(atMost(2).row(what, series{many / few}), figure(few), figure(many))
	}
	b.table("A follower's CPU for one changed instance", []string{"", "Target", "Ratio", heading(small), heading(large)},
		row("An instance leaves", func(p *followerPair) series { return p.leaves }),
		row("One comes, and gets its verdict", func(p *followerPair) series { return p.comes }),
		row("The first query after that", func(p *followerPair) series { return p.firstQuery }))
}

func (s series) mean() (mean float64) {
	for _, value := range s {
		mean += value / float64(len(s))
	}
	return mean
}

// passChecks answers for allocations whose one check has passed since they registered.
func passChecks(r *http.Request) http.Handler {
	if !strings.HasSuffix(r.URL.Path, "/checks") {
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"up": {"ID": "up", "Check": "up", "Service": "large", "Status": "success", "Timestamp": %d}}`, time.Now().Unix()+1)
	})
}

func (b *bench) startFollowerPair(instances int) *followerPair {
	first, nodes := rig.Ports(b, 2), []string{hubNode, followerNode}
	p := &followerPair{nomad: nomadtest.NewCluster(), large: spreadService("large", 1, instances)}
	for i := range p.large.Registrations {
		p.large.Registrations[i].Created, p.large.Registrations[i].Node = 1, newUUID()
	}
	p.nomad.Set("default", "large", p.large.Registrations...)
	p.nomad.Set(peersService.Namespace, peersService.Service,
		registry.Registration{Node: nodes[0], Address: "127.0.0.1", Port: first}, registry.Registration{Node: nodes[1], Address: "127.0.0.1", Port: first + 1})
	agent := p.nomad.NewAgent()
	b.Cleanup(agent.Close)
	agent.Intercept(passChecks)
	url, err := agent.Listen()
	rig.Must(b, err)
	keys := rig.WriteFile(b, rig.Dir(b), "keys", benchSecret)
	start := func(rank int) server {
		option := fmt.Sprintf("peers %s {\nlisten %s\nkey_file %s\nhubs 1\n}", peersService.Service, rig.Loopback(first+rank), keys)
		stanza := nomadStanza(url, "health", "local_node "+nodes[rank], option)
		return coreDNS{binary: b.binary, block: []string{stanza}, env: rig.JobEnvironment(b)}.start(b)
	}
	p.hub = start(0)
	p.follower = start(1)
	p.follower.WaitForLog(b, "Following the hub")
	return p
}

// replaceInstance asks only the hub while it measures, so that no query adds to the follower's time.
func (p *followerPair) replaceInstance(b *bench) {
	measure := func(into *series, step func()) {
		before := b.cpuTime(p.follower.PID())
		step()
		time.Sleep(settleTime)
		into.add(microseconds(b.cpuTime(p.follower.PID()) - before))
	}
	await := func(s server, name string, want string) { rig.DNSAt(s.address).Await(b, name, dns.TypeA, want) }
	all, at := p.large.Registrations, rand.IntN(len(p.large.Registrations))
	old := all[at]
	all[at] = replaceOne(all[at:at+1], servicePort)[0]
	// The name of a job, unlike that of an allocation, shows the verdict.
	all[at].Job, all[at].Node, all[at].Created = all[at].Alloc, hubNode, 2
	gone, come := old.Alloc+".alloc.default.nomad", all[at].Job+".job.default.nomad"

	measure(&p.idle, func() {})
	measure(&p.leaves, func() {
		p.nomad.Set("default", "large", slices.Delete(slices.Clone(all), at, at+1)...)
		await(p.hub, gone, "NXDOMAIN")
	})
	await(p.follower, gone, "NXDOMAIN")
	measure(&p.comes, func() {
		p.nomad.Set("default", "large", all...)
		await(p.hub, come, old.Address)
	})
	measure(&p.firstQuery, func() { rig.DNSAt(p.follower.address).Query(b, "large.service.default.nomad", dns.TypeA) })
	await(p.follower, come, old.Address)
}
