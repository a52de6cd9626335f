package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/inflight"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	mainForm = "%s.service.default.nomad."
	// stockForm is the one form that both plugins read.
	stockForm  = "%s.default.service.nomad."
	consulForm = "%s.service.consul."
)

// The stock plugin opens a connection for each query under way, and would be
// answered 429 at Nomad's usual limit of 100.
const compareNomadConfig = `
log_level = "WARN"
limits { http_max_conns_per_client = 0 }
telemetry { prometheus_metrics = true }
`

// contestant is a way to serve the services, and its results.
type contestant struct {
	name     string
	workload workload
	server   server
	// caches is set if the server must be warmed up for each turn, as its entries expire.
	caches bool
	// remover returns a write to the registry that removes an instance. A server of fixed records has none.
	remover func(service) func() error

	loads       byType[load]
	speed       byType[speed]
	median, p99 byType[series]
	// requests are those to Nomad, for each 1,000 queries.
	requests byType[series]
	// change is in milliseconds.
	change series
}

// compare runs the plugin beside the other ways to serve the same services.
func (b *bench) compare() {
	stockBinary, err := filepath.Abs(b.stock)
	rig.Must(b, err)
	if _, err := os.Stat(stockBinary); err != nil {
		b.Fatalf("%v: `make bench` builds it", err)
	}
	services := newServices("svc", b.services, instancesEach)
	// Each removal needs a service of its own.
	const registries = 5
	probes := newServices("probe", registries*b.trials, 2)
	nomad := rig.StartNomad(b, rig.NomadOptions{HCL: compareNomadConfig})
	nomad.Run(b, registeringJob(slices.Concat(services, probes)))
	agent := b.startConsul(slices.Concat(services, probes))

	w, stanza := workload{stockForm, services}, nomadStanza(nomad.URL())
	onNomad := func(name string, c coreDNS) *contestant {
		return &contestant{name: name, workload: w, server: c.start(b), remover: b.nomadRemover(nomad)}
	}
	ours := onNomad("The plugin alone", coreDNS{block: []string{stanza}})
	stock := onNomad("Stock plugin", coreDNS{binary: stockBinary, block: []string{stanza}})
	cached := onNomad(fmt.Sprint("Stock plugin, cache ", b.cacheTTL), coreDNS{binary: stockBinary, block: []string{stanza, fmt.Sprint("cache ", b.cacheTTL)}})
	cached.caches = true
	consul := &contestant{name: "Consul 1.7.3", workload: workload{consulForm, services}, server: agent.server, remover: agent.remover}
	fixed := b.buildCeiling(ours.server, w.name(services[0]))
	fixed.env = oneThread
	ceiling := &contestant{name: "Ceiling (fixed answer)", workload: ceilingWorkload(w), server: fixed.start(b)}
	fixed.block = append(fixed.block, inflight.Directive)
	batching := &contestant{name: "Ceiling, in batches", workload: ceiling.workload, server: fixed.start(b)}
	shipped := &contestant{name: "The shipped job", workload: w, server: b.startSystemJob(nomad, w, rig.Loopback(rig.Port(b))), remover: b.nomadRemover(nomad)}
	nsd := &contestant{name: "NSD (a zone file)", workload: w, server: b.startNSD("nomad.", 5, w)}

	all := []*contestant{shipped, ours, nsd, ceiling, batching, cached, consul, stock}
	interleave(b.rounds, all, func(c *contestant) { b.contest(c, nomad) })
	for i, c := range [registries]*contestant{shipped, ours, stock, cached, consul} {
		c.change = b.timeChanges(c, probes[i*b.trials:][:b.trials])
	}

	against := func(other *contestant) []series {
		return []series{shipped.speed[0].cpu.over(other.speed[0].cpu), shipped.speed[1].cpu.over(other.speed[1].cpu)}
	}
	b.printContestants(all, nsd)
	b.table("Targets", []string{"CPU of the shipped job", "Target", "A", "SRV"},
		atMost(2.8).row("Against NSD", against(nsd)...), atMost(1.05).row("Against the ceiling", against(ceiling)...))
	if b.chart != "" {
		rig.Must(b, os.WriteFile(b.chart, []byte(b.drawChart(all)), 0o644))
	}
}

// contest is one contestant's turn in a round.
func (b *bench) contest(c *contestant, nomad *rig.Nomad) {
	for i, qtype := range queryTypes {
		if c.loads[i].file == "" || c.caches {
			c.loads[i] = b.prepare(c.server, c.workload, qtype)
		}
		l, before := c.loads[i], b.registryReads(nomad)
		queries := b.saturate(l, &c.speed[i])
		c.requests[i].add(1000 * max(b.registryReads(nomad)-before, 0) / queries)
		latencies := b.latencies(l)
		c.median[i].add(latencies.median())
		c.p99[i].add(latencies.quantile(0.99))
	}
}

var registryReadCount = regexp.MustCompile(`(?m)^nomad_nomad_service_registration_(?:get_service|list)_count\S* (\S+)$`)

// registryReads returns Nomad's own count of the requests for services. A count that
// has not moved for a minute is dropped.
func (b *bench) registryReads(nomad *rig.Nomad) (count float64) {
	metrics, err := rig.Get(nomad.URL() + "/v1/metrics?format=prometheus")
	rig.Must(b, err)
	for _, match := range registryReadCount.FindAllStringSubmatch(metrics, -1) {
		count += number(match[1])
	}
	return count
}

func (b *bench) printContestants(all []*contestant, nsd *contestant) {
	for i, qtype := range queryTypes {
		rows := [][]string{{"Server", "Queries a second", "CPU a query, µs", "Against NSD", "Median, µs", "99th percentile, µs", "Nomad requests for 1,000 queries"}}
		for _, c := range all {
			rows = append(rows, []string{
				c.name, c.speed[i].perSecond.String(), c.speed[i].cpu.String(), c.speed[i].cpu.over(nsd.speed[i].cpu).String(),
				c.median[i].String(), c.p99[i].String(), c.requests[i].String(),
			})
		}
		b.table(fmt.Sprintf("%v queries", dns.Type(qtype)), rows...)
	}
	rows := [][]string{{"Server", "Peak memory, MiB", "From a change to its answer, ms"}}
	for _, c := range all {
		rows = append(rows, []string{c.name, figure(b.peakMemory(c.server.PID())), c.change.String()})
	}
	b.table("Memory and freshness", rows...)
}
