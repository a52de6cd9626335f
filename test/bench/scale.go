package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	// scaleFactor is how many times larger the large record set is.
	scaleFactor    = 10
	scaleInstances = 10
	// The work of one round grows with the number of services, so that a small run is short.
	updatesPerService     = 20
	randomNamesPerService = 200
)

// recordSet is one size of record set, and what it costs.
type recordSet struct {
	services []service
	server   inspectedServer
	loads    byType[load]

	speed byType[speed]
	// update is the CPU time to replace an instance, in microseconds.
	update series
	// heap is in bytes for each registration.
	heap float64
}

// scale compares a record set with one of ten times its size.
func (b *bench) scale() {
	small := &recordSet{services: newServices("svc", b.services, scaleInstances)}
	large := &recordSet{services: newServices("svc", b.services*scaleFactor, scaleInstances)}
	sets := []*recordSet{small, large}
	// First, while no fake Nomad adds to this process's heap.
	interleave(b.trials, sets, func(set *recordSet) { set.update.add(b.timeUpdates(set.services)) })

	empty := b.startInspected(nil).liveHeap(b)
	for _, set := range sets {
		set.server = b.startInspected(set.services)
		set.heap = (set.server.liveHeap(b) - empty) / float64(len(set.services)*scaleInstances)
		for i, qtype := range queryTypes {
			set.loads[i] = b.prepare(set.server.server, workload{mainForm, set.services}, qtype)
		}
	}
	interleave(b.rounds, sets, func(set *recordSet) {
		for i, l := range set.loads {
			b.saturate(l, &set.speed[i])
		}
	})

	rows := [][]string{{"Services", "Registrations", "Heap, bytes a registration", "Peak memory, MiB", "CPU for A, µs", "CPU for SRV, µs", "CPU for an update, µs"}}
	for _, set := range sets {
		count := float64(len(set.services))
		rows = append(rows, []string{
			figure(count), figure(count * scaleInstances), figure(set.heap), figure(b.peakMemory(set.server.PID())),
			set.speed[0].cpu.String(), set.speed[1].cpu.String(), set.update.String(),
		})
	}
	b.table("Scale", rows...)
	names := b.services * randomNamesPerService
	b.table("The large record set", []string{"Figure", "Result"},
		[]string{fmt.Sprintf("Heap, bytes for each of %s random names", figure(float64(names))), figure(b.heapPerRandomName(large, names))})
}

// timeUpdates runs the record set alone, in this process. The time includes the garbage collector's.
func (b *bench) timeUpdates(services []service) float64 {
	status := registry.Status{Loaded: true, Synced: true}
	store := catalog.NewStore(catalog.Inputs{Hostnames: hostnames.New(hostnames.Options{}), Log: benchLog{b}})
	current := make([]registry.Service, len(services))
	for i, s := range services {
		current[i] = registry.Service{Key: registry.Key{Namespace: "default", Service: s.name}, Registrations: registry.RegistrationsOf(s.registrations()...)}
	}
	store.Update(registry.Update{Services: current, Status: status}, true)

	runtime.GC()
	updates, before := b.services*updatesPerService, b.cpuTime(os.Getpid())
	for n := range updates {
		i := rand.IntN(len(services))
		current[i].Registrations = patchOne(current[i].Registrations, 1+n%servicePort)
		store.Update(registry.Update{Services: current[i : i+1], Status: status}, false)
	}
	return microseconds(b.cpuTime(os.Getpid())-before) / float64(updates)
}

// heapPerRandomName asks for names that are random in each of the places that the grammar has.
func (b *bench) heapPerRandomName(set *recordSet, count int) float64 {
	known := set.services[0].name
	forms := []string{
		"%s.service.default", "%s." + known + ".service.default", known + ".service.%s", known + ".service.default.%s",
		"%s.job.default", "%s.alloc.default", "%s.addr", "%s",
	}
	var file strings.Builder
	var length int
	for i := range count {
		// Names of one length get replies of one size.
		form := forms[i%len(forms)] + ".nomad."
		label := (newUUID() + newUUID())[:60-len(form)]
		name := fmt.Sprintf(form, label)
		length = len(name)
		fmt.Fprintln(&file, name, "A")
	}
	l := b.prepare(set.server.server, workload{"%s.nomad.", []service{{name: strings.Repeat("x", length-len(".nomad."))}}}, dns.TypeA)
	l.file = b.queryFile(l.server, file.String())
	before := set.server.liveHeap(b)
	b.dnsperf(l, "-n1")
	return (set.server.liveHeap(b) - before) / float64(count)
}

// inspectedServer is the plugin on a fake Nomad, with Go's profiler to read its heap.
type inspectedServer struct {
	server
	profiler string
}

func (b *bench) startInspected(services []service) inspectedServer {
	_, url := b.startFakeNomad(services)
	profiler := rig.Loopback(rig.Port(b))
	return inspectedServer{coreDNS{block: []string{"pprof " + profiler, nomadStanza(url)}}.start(b), profiler}
}

// liveHeap returns the bytes that outlast a garbage collection.
func (s inspectedServer) liveHeap(b *bench) float64 {
	s.collect(b) // Pools are emptied by the second one.
	return s.collect(b)("HeapAlloc")
}

// collect runs the garbage collector, and returns the fields of runtime.MemStats by name.
func (s inspectedServer) collect(b *bench) func(field string) float64 {
	profile, err := rig.Get("http://" + s.profiler + "/debug/pprof/heap?gc=1&debug=1")
	rig.Must(b, err)
	return func(field string) (value float64) {
		_, stats, _ := strings.Cut(profile, "# "+field+" = ")
		_, err := fmt.Sscan(stats, &value)
		rig.Must(b, err)
		return value
	}
}

// benchLog shows the warnings of the plugin's parts that run in this process.
type benchLog struct{ t rig.T }

func (benchLog) Infof(string, ...any)                  {}
func (l benchLog) Warningf(format string, args ...any) { l.t.Logf(format, args...) }
func (l benchLog) Errorf(format string, args ...any)   { l.t.Logf(format, args...) }
