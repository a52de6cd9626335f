package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	// smallServices, times -services, is the size of the smaller registry. Services of two
	// instances are the shape that costs the most for each registration.
	smallServices = 5
	pairSize      = 2
	nodeCount     = 1000
	// loadPatience is for a first load, which reads every service.
	loadPatience = 10 * time.Minute

	restartCPU, transferCPU = "Start from the state file: CPU, s", "Transfer: CPU, s"
)

func nodeID(n int) string { return fmt.Sprintf("%08x-0000-4000-8000-000000000000", n%nodeCount) }

// registered is a service as Nomad holds it, which an experiment may edit.
type registered struct {
	Key           registry.Key
	Registrations []registry.Registration
}

func (r registered) service() registry.Service {
	return registry.Service{Key: r.Key, Registrations: registry.RegistrationsOf(r.Registrations...)}
}

// spreadService has its instances in dc1 and dc2 by turns, at addresses from the given number on.
func spreadService(name string, first, size int) registered {
	source := registered{Key: registry.Key{Namespace: "default", Service: name}}
	for n := first; n < first+size; n++ {
		alloc := newUUID()
		source.Registrations = append(source.Registrations, registry.Registration{
			ID: "_nomad-task-" + alloc + "-group-backend-" + name + "-http", Job: "job-" + name, Alloc: alloc,
			Node: nodeID(n), Datacenter: fmt.Sprint("dc", 1+n%2), Tags: []string{"http", [...]string{"blue", "green"}[n%2]},
			Address: fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&255, n&255), Port: servicePort,
		})
	}
	return source
}

// pairs returns the services svc-0, svc-1 and so on.
func pairs(count int) []registered {
	services := make([]registered, count)
	for s := range services {
		services[s] = spreadService(fmt.Sprint("svc-", s), pairSize*(s+1), pairSize)
	}
	return services
}

func (b *bench) startFakeNomadWith(services ...registered) (*nomadtest.Cluster, string) {
	cluster, url := b.startFakeNomad(nil)
	for _, s := range services {
		cluster.Set(s.Key.Namespace, s.Key.Service, s.Registrations...)
	}
	return cluster, url
}

// footprint runs the binary as the shipped job does, on a registry and on one of ten times its size.
func (b *bench) footprint() {
	rows, figures := [][]string{{""}}, map[string]series{}
	for _, factor := range []int{1, scaleFactor} {
		count, row := b.services*smallServices*factor, 0
		rows[0] = append(rows[0], figure(float64(count*pairSize))+" registrations")
		b.scoped(func(b *bench) {
			b.measureFootprint(count, func(what string, value float64) {
				b.Logf("%s: %s", what, figure(value))
				row++
				if row == len(rows) {
					rows = append(rows, []string{what})
				}
				rows[row], figures[what] = append(rows[row], figure(value)), append(figures[what], value)
			})
		})
	}
	b.table(fmt.Sprint("The binary, with services of two instances, a state file and ", rig.JobEnvironment(b)), rows...)
	growth := func(what string) []string {
		return atMost(12).row(strings.TrimSuffix(what, ", s"), figures[what][1:].over(figures[what][:1]))
	}
	b.table("Ten times the registrations", []string{"", "Target", "Ratio"}, growth(restartCPU), growth(transferCPU))
}

func (b *bench) measureFootprint(count int, report func(what string, value float64)) {
	services := pairs(count)
	cluster, url := b.startFakeNomadWith(services...)
	stateFile, profiler := filepath.Join(rig.Dir(b), "nomad.state"), rig.Loopback(rig.Port(b))
	stanza := nomadStanza(url, "state "+stateFile, "locality near node="+nodeID(0)+" dc1 home")
	coreDNS := rig.NewCoreDNS(b, rig.CoreDNSOptions{
		Binary: b.binary, Env: rig.JobEnvironment(b),
		Corefile: "nomad:{{.Port}} {\nbind 127.0.0.1\nprometheus {{.Metrics}}\npprof " + profiler + "\ntransfer {\nto *\n}\n" + stanza + "\n}\n",
	})
	start := func() {
		coreDNS.Start(b)
		rig.Within(b, loadPatience, func() error {
			reply, err := coreDNS.Lookup("nomad", dns.TypeSOA)
			if err == nil && rig.ExtendedError(reply) != nil {
				return fmt.Errorf("not ready: %v", rig.ExtendedError(reply))
			}
			return err
		})
	}

	start()
	report("First start: CPU, s", b.cpuTime(coreDNS.PID()).Seconds())
	rig.Within(b, loadPatience, func() error {
		_, err := os.Stat(stateFile)
		return err
	})
	report("First start: peak memory, MiB", b.peakMemory(coreDNS.PID()))
	report("Live heap, MiB", inspectedServer{profiler: profiler}.liveHeap(b)/mebibyte)
	coreDNS.Stop(b)

	start()
	report(restartCPU, b.cpuTime(coreDNS.PID()).Seconds())
	report("Start from the state file: peak memory, MiB", b.peakMemory(coreDNS.PID()))

	before := b.cpuTime(coreDNS.PID())
	report("Transfer: records", float64(b.transfer(coreDNS.Addr)))
	report(transferCPU, (b.cpuTime(coreDNS.PID()) - before).Seconds())
	changed := replaceOne(services[0].Registrations, 1)
	cluster.Set("default", services[0].Key.Service, changed...)
	coreDNS.Await(b, changed[0].Alloc+".alloc.default.nomad", dns.TypeA, changed[0].Address)
	report("After the transfer and a change: peak memory, MiB", b.peakMemory(coreDNS.PID()))
}

const mebibyte = 1 << 20

// transfer returns the number of records in the zone.
func (b *bench) transfer(address string) (records int) {
	envelopes, err := (&dns.Transfer{ReadTimeout: loadPatience}).In(new(dns.Msg).SetAxfr("nomad."), address)
	rig.Must(b, err)
	for envelope := range envelopes {
		rig.Must(b, envelope.Error)
		records += len(envelope.RR)
	}
	return records
}
