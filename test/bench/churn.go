package main

import (
	"fmt"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	churnStages = 4
	// churnBursts, times -burst, is the length of a stage.
	churnBursts = 20
)

// churn follows the binary's live heap while a large service changes, short jobs come
// and go, and their names are asked for.
func (b *bench) churn() {
	large := spreadService("large", 1<<20, b.services)
	cluster, url := b.startFakeNomadWith(append(pairs(b.services), large)...)
	profiler := rig.Loopback(rig.Port(b))
	block := []string{"pprof " + profiler, nomadStanza(url, "locality both dc1,dc2")}
	inspected := inspectedServer{coreDNS{binary: b.binary, block: block}.start(b), profiler}
	client, changes := rig.DNSAt(inspected.address), 0

	set := func(s registered) {
		cluster.Set(s.Key.Namespace, s.Key.Service, s.Registrations...)
		client.Await(b, s.Registrations[0].Alloc+".alloc.default.nomad", dns.TypeA, s.Registrations[0].Address)
	}
	change := func() {
		changes++
		// Addresses that leave are kept for up to a minute, so these stay the same.
		large.Registrations = replaceOne(large.Registrations, servicePort)
		short := spreadService(fmt.Sprint("short-", changes), 1<<21, pairSize)
		set(large)
		set(short)
		for _, name := range []string{"large.service.default.both", "blue.large.service.default", "job-large.job.default.both", short.Key.Service + ".service"} {
			client.Query(b, name+".nomad", dns.TypeA)
		}
		cluster.Set("default", short.Key.Service)
	}
	rows := [][]string{{"Changes", "Live heap, MiB"}}
	for range churnStages {
		for end := time.Now().Add(churnBursts * b.burst); time.Now().Before(end); {
			change()
		}
		rows = append(rows, []string{figure(float64(changes)), figure(inspected.liveHeap(b) / mebibyte)})
	}
	cluster.Set("default", large.Key.Service)
	client.Await(b, "large.service.nomad", dns.TypeA, "NXDOMAIN")
	rows = append(rows, []string{"Without the large service", figure(inspected.liveHeap(b) / mebibyte)})
	b.table(fmt.Sprintf("Churn in a service of %s instances, asked for through a merged tier", figure(float64(b.services))), rows...)
}
