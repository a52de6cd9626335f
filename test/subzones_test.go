package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// block returns a server block whose nomad stanza has these zones and options.
func block(key, plugins, zones string, options ...string) string {
	return fmt.Sprintf("%s:{{.Port}} {\nbind 127.0.0.1\n%s\nnomad %s {\naddress {{.Nomad}}\n%s\n}\n}\n", key, plugins, zones, strings.Join(options, "\n"))
}

func TestClientsThatSeePartOfTheZone(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	nomad.Run(t,
		rig.Job{ID: "web", Services: []rig.Service{{Name: "web", Address: "10.0.0.1", Port: 80}}},
		rig.Job{ID: "web", Namespace: "shop", Services: []rig.Service{{Name: "web", Address: "10.0.0.2", Port: 81}}},
	)
	serve := func(t *testing.T, corefile string) *rig.CoreDNS {
		return rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: corefile})
	}

	for name, row := range map[string]struct{ corefile, zone string }{
		"a block for a namespace":        {block("shop.service.nomad", "", ""), "shop.service.nomad"},
		"a block narrower than its zone": {block("shop.service.nomad", "", "service.nomad"), "shop.service.nomad"},
		"a zone beside its parent":       {block(".", "", "nomad service.shop.nomad"), "service.shop.nomad"},
		"a parent in another block":      {block("service.shop.corp.test", "", "") + block("corp.test", "", ""), "service.shop.corp.test"},
	} {
		t.Run("BIND forwards "+name, func(t *testing.T) {
			server, web, target := serve(t, row.corefile), "web."+row.zone, "10-0-0-2-81.addr."+row.zone
			server.Await(t, web, dns.TypeA, "10.0.0.2")
			expectSOAOnly(t, server.Query(t, web, dns.TypeAAAA), row.zone+".", 5)
			forwarder := rig.StartForwarder(t, server, row.zone)
			forwarder.Await(t, web, dns.TypeA, "10.0.0.2")
			forwarder.Expect(t, web, dns.TypeAAAA, rig.NoData)
			forwarder.Expect(t, "nope."+row.zone, dns.TypeA, rig.NXDomain)
			forwarder.Expect(t, web, dns.TypeSRV, "1 1 81 "+target+".")
			forwarder.Expect(t, target, dns.TypeA, "10.0.0.2")
			expectQuietLog(t, server)
		})
	}

	t.Run("rewrite, with targets under the parent", func(t *testing.T) {
		server := serve(t, block("svc.test", "rewrite stop name suffix .svc.test. .service.shop.nomad. answer auto", "nomad", "srv_targets parent"))
		server.Await(t, "_mongodb._tcp.web.svc.test", dns.TypeSRV, "1 1 81 10-0-0-2-81.addr.svc.test.")
		server.Expect(t, "10-0-0-2-81.addr.svc.test", dns.TypeA, "10.0.0.2")
		expectQuietLog(t, server)
	})

	t.Run("only a zone that no query can reach is warned of", func(t *testing.T) {
		server := serve(t, block("nomad", "", "", "consul_zone consul"))
		server.WaitForLog(t, `The zone "consul." is outside its server block`)
		server.Expect(t, "web.service.consul", dns.TypeA, "REFUSED")
		if lines := server.LogLines("[WARNING]"); len(lines) != 1 {
			t.Errorf("got the warnings %q", lines)
		}
	})

	t.Run("a secondary for a sub-zone", func(t *testing.T) {
		const zone, target = "service.shop.nomad", "10-0-0-2-81.addr.service.shop.nomad"
		server := serve(t, block(".", "transfer "+zone+" {\nto *\n}", "nomad "+zone))
		server.Await(t, "web."+zone, dns.TypeA, "10.0.0.2")
		secondary := rig.StartSecondary(t, rig.Port(t), server, secondaryOptions, zone)
		secondary.Await(t, "web."+zone, dns.TypeA, "10.0.0.2")
		secondary.Expect(t, "_web._tcp."+zone, dns.TypeSRV, "1 1 81 "+target+".")
		secondary.Expect(t, target, dns.TypeA, "10.0.0.2")
		secondary.Expect(t, "web.default."+zone, dns.TypeA, rig.NXDomain)
	})

	t.Run("RA is set where the server resolves other names", func(t *testing.T) {
		forward := "forward . " + serve(t, ".:{{.Port}} {\nbind 127.0.0.1\nwhoami\n}").Addr
		for corefile, want := range map[string]bool{
			block(".", "", ""):      false,
			block(".", forward, ""): true,
			block("nomad", "", "") + ".:{{.Port}} {\nbind 127.0.0.1\n" + forward + "\n}":                true,
			block("nomad", "", "") + fmt.Sprintf(".:%d {\nbind 127.0.0.1\n%s\n}", rig.Port(t), forward): false,
		} {
			server := serve(t, corefile)
			server.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
			if reply := server.Query(t, "web.service.nomad", dns.TypeA); reply.RecursionAvailable != want {
				t.Errorf("RA is not %t with\n%s", want, corefile)
			}
		}
	})
}

func TestLargestReplyFitsADatagram(t *testing.T) {
	t.Parallel()
	fake := nomadtest.NewCluster()
	fake.Fill(1, 4200)
	agent := fake.NewAgent()
	t.Cleanup(agent.Close)
	url, err := agent.Listen()
	rig.Must(t, err)
	server := rig.Serve(t, nil, "address "+url)
	for key := range fake.Services() {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeSRV} {
			reply := server.WithSize(dns.MaxMsgSize).Query(t, key.Service+".service."+key.Namespace+".nomad", qtype)
			if !reply.Truncated || len(reply.Answer) < 1000 {
				t.Errorf("%s: %d answers, TC %t", dns.Type(qtype), len(reply.Answer), reply.Truncated)
			}
		}
	}
}
