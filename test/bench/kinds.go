package main

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const changesPerSecond = 100

// kind is a kind of query, or of circumstance, and its results.
type kind struct {
	name     string
	workload workload
	changing bool

	loads byType[load]
	speed byType[speed]
}

// kinds compares the plugin with itself: other queries against a plain one.
func (b *bench) kinds() {
	services := newServices("svc", b.services, instancesEach)
	few, many := newServices("few", 1, 30), newServices("lot", 1, 1000)
	cluster, url := b.startFakeNomad(slices.Concat(services, few, many))
	// These have one more instance for a filter to leave out, so their answers are as large as the plain ones.
	filtered := newServices("mix", b.services, instancesEach+1)
	for i, s := range filtered {
		registrations := s.registrations()
		registrations[instancesEach].Datacenter, registrations[instancesEach].Tags = "dc2", []string{"http", "green"}
		cluster.Set("default", s.name, registrations...)
		filtered[i].instances = s.instances[:instancesEach]
	}
	server := coreDNS{block: []string{nomadStanza(url, "locality near node="+newUUID()+" dc1 home")}}.start(b)

	var (
		plain      = &kind{name: "Plain", workload: workload{mainForm, services}}
		tag        = &kind{name: "Tag", workload: workload{"blue." + mainForm, filtered}}
		datacenter = &kind{name: "Datacenter", workload: workload{"%s.service.default.dc1.nomad.", filtered}}
		locality   = &kind{name: "Locality", workload: workload{"%s.service.default.near.nomad.", filtered}}
		missing    = &kind{name: "NXDOMAIN", workload: workload{mainForm, newServices("not", b.services, 0)}}
		changing   = &kind{name: "Plain, 100 changes a second", workload: plain.workload, changing: true}
		ofFew      = &kind{name: "512 bytes from 30 instances", workload: workload{mainForm, few}}
		ofMany     = &kind{name: "512 bytes from 1,000 instances", workload: workload{mainForm, many}}
	)
	all := []*kind{plain, changing, tag, datacenter, locality, missing, ofFew, ofMany}
	for _, k := range all {
		for i, qtype := range queryTypes {
			k.loads[i] = b.prepare(server, k.workload, qtype)
		}
	}
	interleave(b.rounds, all, func(k *kind) {
		if k.changing {
			defer b.keepChanging(cluster, server, services)()
		}
		for i, l := range k.loads {
			b.saturate(l, &k.speed[i])
		}
	})

	rows := [][]string{{"Query", "CPU for A, µs", "Against plain", "CPU for SRV, µs", "Against plain"}}
	for _, k := range all {
		row := []string{k.name}
		for i := range queryTypes {
			row = append(row, k.speed[i].cpu.String(), k.speed[i].cpu.over(plain.speed[i].cpu).String())
		}
		rows = append(rows, row)
	}
	b.table("Kinds of query", rows...)
}

// keepChanging replaces instances until stop, which checks that the server has kept up.
func (b *bench) keepChanging(cluster *nomadtest.Cluster, server server, services []service) (stop func()) {
	current := cluster.Services()
	ctx, cancel := context.WithCancel(context.Background())
	var (
		writer sync.WaitGroup
		last   registry.Registration
	)
	writer.Go(func() {
		// A change that is late is made up for, so the rate holds on a busy machine.
		for n, started := 0, time.Now(); n == 0 || ctx.Err() == nil; n++ {
			s := services[rand.IntN(len(services))]
			// Ports of five digits keep the replies at their size.
			registrations := replaceOne(current[registry.Key{Namespace: "default", Service: s.name}], 30000+n%30000)
			cluster.Set("default", s.name, registrations...)
			last = registrations[0]
			time.Sleep(time.Until(started.Add(time.Duration(n+1) * time.Second / changesPerSecond)))
		}
	})
	return func() {
		cancel()
		writer.Wait()
		rig.DNSAt(server.address).Await(b, last.Alloc+".alloc.default.nomad", dns.TypeA, last.Address)
	}
}
