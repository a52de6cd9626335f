package main

import (
	"fmt"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// With minimal responses, NSD's A replies hold what the others' do. Its SRV replies lack glue.
const nsdConfig = `
server:
  ip-address: 127.0.0.1@%d
  username: ""
  chroot: ""
  database: ""
  pidfile: ""
  zonesdir: "."
  zonelistfile: "zone.list"
  xfrdfile: "xfrd.state"
  xfrdir: "."
  rrl-ratelimit: 0
  minimal-responses: yes
remote-control:
  control-enable: no
zone:
  name: %s
  zonefile: records.zone
`

// startNSD serves the workload's records from a zone file, as fast as this machine allows.
func (b *bench) startNSD(origin string, ttl int, w workload) server {
	var zone strings.Builder
	fmt.Fprintf(&zone, "$TTL %d\n@ SOA ns hostmaster 1 30 5 3600 5\n@ NS ns\nns A 127.0.0.1\n", ttl)
	for _, s := range w.services {
		for _, instance := range s.instances {
			target := names.EndpointLabel(instance) + ".addr"
			fmt.Fprintf(&zone, "%[1]s A %[2]s\n%[1]s SRV 1 1 %[3]d %[4]s\n%[4]s A %[2]s\n", w.name(s), instance.Addr(), instance.Port(), target)
		}
	}
	port := rig.Ports(b, 1)
	nsd := rig.NewProcess(b, rig.Tool(b, "nsd"), "-d", "-c", "nsd.conf")
	rig.WriteFile(b, nsd.Dir, "records.zone", zone.String())
	rig.WriteFile(b, nsd.Dir, "nsd.conf", fmt.Sprintf(nsdConfig, port, origin))
	nsd.Start(b)
	b.Cleanup(func() { nsd.Stop(b) }) // A kill would leave its children running.
	nsd.WaitUntil(b, func() error {
		_, err := rig.DNSAt(rig.Loopback(port)).Lookup(origin, dns.TypeSOA)
		return err
	})
	return server{Process: nsd, address: rig.Loopback(port), pid: b.lastDescendant(nsd.PID()), omitsGlue: true}
}
