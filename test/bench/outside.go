package main

import (
	"fmt"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const outsideZone = "example.net."

const unboundConfig = `
server:
  interface: 127.0.0.1@%d
  do-not-query-localhost: no
  module-config: "iterator"
  username: ""
  chroot: ""
  directory: ""
  pidfile: ""
  use-syslog: no
forward-zone:
  name: "."
  forward-addr: %s
`

// outside runs the shipped job beside other caches of outside names, all in front of one NSD.
func (b *bench) outside() {
	w := workload{"%s." + outsideZone, newServices("host", b.services, instancesEach)}
	upstream := b.startNSD(outsideZone, 3600, w).address
	nomad := rig.StartNomad(b, rig.NomadOptions{})

	shipped := &contestant{name: "The shipped job", server: b.startSystemJob(nomad, w, upstream)}
	unbound := &contestant{name: "Unbound", server: b.startCache(w, "unbound", func(port int) []string {
		return []string{"-d", "-c", rig.WriteFile(b, rig.Dir(b), "unbound.conf", fmt.Sprintf(unboundConfig, port, strings.Replace(upstream, ":", "@", 1)))}
	})}
	dnsmasq := &contestant{name: "dnsmasq", server: b.startCache(w, "dnsmasq", func(port int) []string {
		return []string{
			"--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--cache-size=10000",
			"--bind-interfaces", "--listen-address=127.0.0.1", fmt.Sprint("--port=", port), "--server=" + strings.Replace(upstream, ":", "#", 1),
		}
	})}

	bare := rig.StartCoreDNS(b, rig.CoreDNSOptions{Env: oneThread, Corefile: ".:{{.Port}} {\nbind 127.0.0.1\ncache\nforward . " + upstream + "\n}\n"})
	stock := &contestant{name: "CoreDNS with only cache and forward", server: server{Process: bare.Process, address: bare.Addr}}

	all := []*contestant{shipped, stock, unbound, dnsmasq}
	interleave(b.rounds, all, func(c *contestant) {
		// Each turn warms the cache, since the job keeps a reply for 30 s at most.
		b.saturate(b.prepare(c.server, w, dns.TypeA), &c.speed[0])
	})
	rows := [][]string{{"Server", "Queries a second", "CPU a query, µs", "Against Unbound"}}
	for _, c := range all {
		rows = append(rows, []string{c.name, c.speed[0].perSecond.String(), c.speed[0].cpu.String(), c.speed[0].cpu.over(unbound.speed[0].cpu).String()})
	}
	b.table("A cached outside name", rows...)
	b.table("Target", []string{"CPU of the shipped job", "Target", "A"}, atMost(2.2).row("Against Unbound", shipped.speed[0].cpu.over(unbound.speed[0].cpu)))
}

func (b *bench) startCache(w workload, program string, args func(port int) []string) server {
	port := rig.Port(b)
	cache := server{Process: rig.NewProcess(b, append([]string{rig.Tool(b, program)}, args(port)...)...), address: rig.Loopback(port)}
	cache.Start(b)
	cache.WaitUntil(b, func() error { return cache.answers(w) })
	return cache
}
