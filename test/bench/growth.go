package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coredns/caddy"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// lookUps has a name of each kind. A %d counts up to 100, and {alloc} is an allocation of the large service.
var lookUps = []struct {
	kind, name string
	want       view.Presence
}{
	{"Small service", "svc-%d.service.default.nomad.", view.Present},
	{"Small service, by locality", "svc-%d.service.default.near.nomad.", view.Present},
	{"Missing service", "no-%d.service.default.nomad.", view.Absent},
	{"Ancestor", "service.default.nomad.", view.Present},
	{"Ancestor, through a node", "service.default.near.nomad.", view.Present},
	{"Ancestor with no instance on the node", "service.default.alone.nomad.", view.Absent},
	{"Address and port", "10-0-0-2-28080.addr.nomad.", view.Present},
	{"PTR", "2.0.0.10.in-addr.arpa.", view.Present},
	{"Large service", "large.service.default.nomad.", view.Present},
	{"Large service, by one of 100 tags", "shard-%d.large.service.default.nomad.", view.Present},
	{"Large service, by a made-up tag", "no-%d.large.service.default.nomad.", view.Absent},
	{"Large service, in a made-up datacenter", "large.service.default.no-%d.nomad.", view.Absent},
	{"Large service, merged tier", "large.service.default.both.nomad.", view.Present},
	{"Large service, through an alias", "alias.service.default.nomad.", view.Present},
	{"Large service, one allocation", "{alloc}.alloc.default.nomad.", view.Present},
	{"Job of the large service", "job-large.job.default.nomad.", view.Present},
	{"Job of many services", "wide.job.default.nomad.", view.Present},
}

// variants is how many names of each kind are asked for.
const variants = 100

func variantsOf(pattern, alloc string) []string {
	asked := make([]string, variants)
	for i := range asked {
		asked[i] = strings.NewReplacer("%d", strconv.Itoa(i), "{alloc}", shortAlloc(alloc)).Replace(pattern)
	}
	return asked
}

func shortAlloc(alloc string) string { return strings.Split(alloc, "-")[0] }

// model is a record set and its view, in this process.
type model struct {
	stanza *config.Config
	store  *catalog.Store
	live   *view.Live
	small  []registry.Service
	large  registry.Service
	health failingPort
}

// failingPort withholds the instances on one port.
type failingPort struct{ port int }

func (*failingPort) Track(registry.Key, registry.Registrations, bool) {}

func (f *failingPort) Withheld(_ registry.Key, registration *registry.Registration) registry.Withholding {
	if registration.Port == f.port {
		return registry.Withholding{Reason: "a check fails"}
	}
	return registry.Withholding{}
}

func (b *bench) newModel(factor int) *model {
	stanza, err := config.Parse(caddy.NewTestController("dns", "nomad nomad 10.in-addr.arpa {\naddress http://127.0.0.1:1\nexplain\n"+
		"locality near node="+nodeID(2)+" dc1 home\nlocality alone node=none\nlocality both dc1,dc2\n}"))
	rig.Must(b, err)
	largeSize := max(b.services/2, variants) * factor
	small, large := pairs(max(b.services*smallServices, variants)*factor), spreadService("large", 1<<20, largeSize)
	for i := range large.Registrations {
		large.Registrations[i].Tags = append(large.Registrations[i].Tags, fmt.Sprint("shard-", i%variants))
	}
	m := &model{stanza: stanza, large: large.service()}
	for i, s := range small {
		if i >= len(small)-largeSize/pairSize {
			s.Registrations[0].Job, s.Registrations[1].Job = "wide", "wide"
		}
		m.small = append(m.small, s.service())
	}
	alias := spreadService("alias", 0, 1)
	alias.Registrations[0].Address = "large.service.default.nomad"

	m.store = catalog.NewStore(catalog.Inputs{Health: &m.health, Hostnames: hostnames.New(hostnames.Options{}), Zones: stanza.Zones, Log: benchLog{b}})
	m.live = view.NewLive(&stanza.Options, []*catalog.Store{m.store})
	m.put(append(slices.Clone(m.small), m.large, alias.service())...)
	return m
}

func (m *model) put(services ...registry.Service) {
	m.store.Update(registry.Update{Services: services, Status: registry.Status{Loaded: true, Synced: true}}, false)
}

func (m *model) find(name string) view.Presence {
	var result view.Result
	m.live.Current().Find(&result, m.stanza.Zones.Match(name), name, true)
	return result.Presence
}

// operation is something whose cost is measured. Its argument counts the calls.
type operation struct {
	kind string
	run  func(n int)
}

func (b *bench) operations(m *model) (all []operation) {
	for _, lookUp := range lookUps {
		asked := variantsOf(lookUp.name, m.large.Registrations.At(1).Alloc)
		all = append(all, operation{"Look-up: " + lookUp.kind, func(n int) {
			if got := m.find(asked[n%variants]); got != lookUp.want {
				b.Fatalf("%s has the presence %d, want %d", asked[n%variants], got, lookUp.want)
			}
		}})
	}
	replace := func(s *registry.Service, n int) {
		s.Registrations = patchOne(s.Registrations, 1+n%variants)
		m.put(*s)
	}
	verdict := func(s *registry.Service, n int) {
		m.health.port = s.Registrations.At(0).Port * (n % 2)
		m.store.RefreshInstances(map[registry.Key][]string{s.Key: {s.Registrations.At(0).ID}})
	}
	source := status.Source{Options: &m.stanza.Options, Live: m.live, Clusters: make([]status.ClusterParts, 1)}
	return append(all,
		operation{"Look-up: _why for the large service", func(int) { _, _ = source.Why("large.service.default.nomad.", status.Asker{}) }},
		operation{"Change: status alone", func(int) { m.put() }},
		operation{"Change: an instance of a small service", func(n int) { replace(&m.small[n%variants], n) }},
		operation{"Change: the same, then ask for another job of many services", func(n int) {
			replace(&m.small[0], n)
			m.find("wide.job.default.nomad.")
		}},
		operation{"Change: an instance of the large service", func(n int) { replace(&m.large, n) }},
		operation{"Change: the same, then ask for its merged tier", func(n int) {
			replace(&m.large, n)
			m.find("large.service.default.both.nomad.")
		}},
		operation{"Health verdict in a small service", func(n int) { verdict(&m.small[0], n) }},
		operation{"Health verdict in the large service", func(n int) { verdict(&m.large, n) }},
	)
}

// growth times each kind of look-up, change and refresh, and again with ten times the data.
func (b *bench) growth() {
	rows := [][]string{{"CPU, µs"}}
	var costs [2][]float64
	for size, factor := range []int{1, scaleFactor} {
		m := b.newModel(factor)
		rows[0] = append(rows[0], fmt.Sprintf("%s registrations, a service of %s",
			figure(float64(len(m.small)*pairSize)), figure(float64(m.large.Registrations.Len()))))
		for _, op := range b.operations(m) {
			costs[size] = append(costs[size], b.cost(op))
			if size == 0 {
				rows = append(rows, []string{op.kind})
			}
		}
		b.scoped(func(b *bench) { costs[size] = append(costs[size], b.refreshCost(b.hostnameCount(factor))) })
	}
	rows[0] = append(rows[0], "Ratio")
	rows = append(rows, []string{fmt.Sprintf("Refresh of a hostname, one of %d or %d (the binary)", b.hostnameCount(1), b.hostnameCount(scaleFactor))})
	for i, small := range costs[0] {
		rows[i+1] = append(rows[i+1], figure(small), figure(costs[1][i]), figure(costs[1][i]/small))
	}
	b.table("Growth", rows...)
}

// cost returns the median CPU time of one call, in microseconds. It leaves out the
// garbage collector, whose few and long runs would fall on one operation or another.
func (b *bench) cost(op operation) float64 {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	runtime.GC()
	var rounds series
	for calls := 0; len(rounds) < 5; {
		first, before, spent := calls, b.cpuTime(os.Getpid()), time.Duration(0)
		for spent < b.burst/10 {
			// The clock is read ever more seldom, so that it costs next to nothing.
			for end := calls + 1 + (calls-first)/4; calls < end; calls++ {
				op.run(calls)
			}
			spent = b.cpuTime(os.Getpid()) - before
		}
		rounds.add(microseconds(spent) / float64(calls-first))
	}
	return rounds.median()
}
