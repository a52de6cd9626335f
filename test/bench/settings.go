package main

import "github.com/miekg/dns"

var triedSettings = []struct {
	name       string
	block, env []string
}{
	{name: "None"},
	{name: "GOMAXPROCS=1", env: []string{"GOMAXPROCS=1"}},
	// Go's default, as in a build without cmd/coredns/collector.go.
	{name: "GOGC=100", env: []string{"GOGC=100"}},
	{name: "GOGC=400", env: []string{"GOGC=400"}},
	{name: "GOGC=off GOMEMLIMIT=200MiB", env: []string{"GOGC=off", "GOMEMLIMIT=200MiB"}},
	// Goroutines then start with Go's smallest stack, as in a build without cmd/coredns/stack.go.
	{name: "Stacks that start small", env: []string{"GODEBUG=adaptivestackstart=0"}},
	{name: "multisocket", block: []string{"multisocket"}},
	{name: "acl", block: []string{"acl {\nallow net 127.0.0.0/8\nblock\n}"}},
	{name: "errors", block: []string{"errors"}},
	{name: "prometheus", block: []string{"prometheus {{.Metrics}}"}},
}

// variant is a server with one setting changed, and its results.
type variant struct {
	name  string
	load  load
	speed speed
}

// settings tries the runtime's settings and other plugins, one at a time.
func (b *bench) settings() {
	w := workload{mainForm, newServices("svc", b.services, instancesEach)}
	_, url := b.startFakeNomad(w.services)
	var all []*variant
	for _, setting := range triedSettings {
		server := coreDNS{block: append([]string{nomadStanza(url)}, setting.block...), env: setting.env}.start(b)
		all = append(all, &variant{name: setting.name, load: b.prepare(server, w, dns.TypeA)})
	}
	interleave(b.rounds, all, func(v *variant) { b.saturate(v.load, &v.speed) })

	rows := [][]string{{"Setting", "A a second", "CPU a query, µs", "Against none", "Peak memory, MiB"}}
	for _, v := range all {
		rows = append(rows, []string{
			v.name, v.speed.perSecond.String(), v.speed.cpu.String(), v.speed.cpu.over(all[0].speed.cpu).String(),
			figure(b.peakMemory(v.load.server.PID())),
		})
	}
	b.table("Settings", rows...)
}
