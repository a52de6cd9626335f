package e2e

import (
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func reverseName(t *testing.T, address string) string {
	t.Helper()
	name, err := dns.ReverseAddr(address)
	rig.Must(t, err)
	return name
}

func TestConsulAndReverseZones(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	shop := rig.Job{ID: "shop", Namespace: "shop", Services: []rig.Service{{Name: "cart", Address: "10.0.0.1", Port: 81}}}
	nomad.Run(t, shop, rig.Job{ID: "all", Services: []rig.Service{
		{Name: "web", Address: "10.0.0.1", Port: 80, Tags: []string{"v1.2"}},
		{Name: "web", Address: "10.0.0.1", Port: 8080},
		{Name: "db", Address: "10.0.1.1", Port: 5432, Tags: []string{"primary"}},
		{Name: "db", Address: "10.0.1.2", Port: 5433},
		{Name: "six", Address: "2001:db8::1", Port: 80},
		{Name: "outside", Address: "192.0.2.9", Port: 80},
	}})

	t.Run("consul_zone", func(t *testing.T) { testConsulZone(t, nomad) })
	t.Run("names that Nomad lacks fall through to Consul", func(t *testing.T) {
		corefile := forwardingCorefile(t, "consul_zone consul", "fallthrough consul")
		server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: corefile})
		server.Await(t, "web.service.consul", dns.TypeA, "10.0.0.1")
		expectLookups(t, server.DNS, []lookupRow{
			{"a service that has not moved", "A old.service.consul", upstreamAnswer},
			{"a node", "A host1.node.consul", upstreamAnswer},
			{"a prepared query", "A web.query.consul", upstreamAnswer},
			{"not from another zone", "A old.service.nomad", rig.NXDomain},
		})
	})
	t.Run("PTR", func(t *testing.T) { testPointers(t, nomad, shop) })
}

func testConsulZone(t *testing.T, nomad *rig.Nomad) {
	const primary, replica = "1 1 5432 10-0-1-1-5432.addr.consul.", "1 1 5433 10-0-1-2-5433.addr.consul."
	server := rig.Serve(t, nomad, "consul_zone consul", "locality near dc9 dc1")
	expectLookups(t, server.DNS, []lookupRow{
		{"a service", "A db.service.consul", "10.0.1.1, 10.0.1.2"},
		{"its ports", "SRV db.service.consul", primary + ", " + replica},
		{"an SRV target", "A 10-0-1-1-5432.addr.consul", "10.0.1.1"},
		{"a tag", "A primary.db.service.consul", "10.0.1.1"},
		{"a tag with dots", "A v1.2.web.service.consul", "10.0.0.1"},
		{"a datacenter", "A primary.db.service.dc1.consul", "10.0.1.1"},
		{"a locality", "A web.service.near.consul", "10.0.0.1"},
		{"RFC 2782", "SRV _db._tcp.service.consul", primary + ", " + replica},
		{"RFC 2782 with a tag", "SRV _db._primary.service.dc1.consul", primary},
		{"RFC 2782 without the keyword", "SRV _db._primary.consul", primary},
		{"RFC 2782 with only a datacenter", "SRV _db._tcp.dc1.consul", primary + ", " + replica},
		{"an ancestor", "A service.consul", rig.NoData},
		{"an ancestor in a datacenter", "A service.dc1.consul", rig.NoData},
		{"another datacenter", "A db.service.dc2.consul", rig.NXDomain},
		{"another namespace", "A cart.service.shop.consul", rig.NXDomain},
		{"a job", "A all.job.default.consul", rig.NXDomain},
		{"a node", "A server1.node.consul", rig.NXDomain},
		{"the plugin's own zone, beside it", "A cart.service.shop.nomad", "10.0.0.1"},
	})

	server = rig.Serve(t, nomad, "consul_zone consul", "default_namespace shop")
	server.Expect(t, "cart.service.consul", dns.TypeA, "10.0.0.1")
	server.Expect(t, "db.service.consul", dns.TypeA, rig.NXDomain)
}

func testPointers(t *testing.T, nomad *rig.Nomad, shop rig.Job) {
	const zones = "nomad nomad 10.0.0.0/8 2001:db8::/32 {"
	ptr := func(address string) string { return "PTR " + reverseName(t, address) }
	serve := func(corefile string) *rig.CoreDNS {
		server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: corefile})
		server.WaitForReady(t)
		return server
	}
	upstream := rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: `.:{{.Port}} {
		bind 127.0.0.1
		hosts /dev/null {
			10.0.0.1 host1.test
			10.0.0.2 host2.test
			2001:db8::2 host6.test
			192.0.2.9 host9.test
		}
	}`})
	alone := serve(strings.Replace(rig.Corefile(), "nomad {", zones, 1))
	forwarding := strings.Replace(rig.Corefile(), "nomad {", "forward . "+upstream.Addr+"\n"+zones, 1)
	shared, dedicated := serve(forwarding), serve("10.0.0.0/8:{{.Port}} "+strings.TrimSpace(forwarding))

	expectLookups(t, alone.DNS, []lookupRow{
		{"IPv4", ptr("10.0.1.1"), "db.service.default.nomad."},
		{"IPv6", ptr("2001:db8::1"), "six.service.default.nomad."},
		{"each service at the address once", ptr("10.0.0.1"), "cart.service.shop.nomad., web.service.default.nomad."},
		{"an address that is not ours", ptr("10.0.0.2"), rig.NXDomain},
		{"an IPv6 address that is not ours", ptr("2001:db8::2"), rig.NXDomain},
		{"another type", "A 1.1.0.10.in-addr.arpa", rig.NoData},
		{"a prefix with an instance", "PTR 1.0.10.in-addr.arpa", rig.NoData},
		{"an IPv6 prefix with an instance", "PTR 0.0.8.b.d.0.1.0.0.2.ip6.arpa", rig.NoData},
		{"a prefix without", "PTR 9.0.10.in-addr.arpa", rig.NXDomain},
		{"no address", "PTR 256.0.0.10.in-addr.arpa", rig.NXDomain},
	})
	expectSOAOnly(t, alone.Query(t, reverseName(t, "10.0.0.2"), dns.TypePTR), "10.in-addr.arpa.", 5)
	if reply := alone.Query(t, reverseName(t, "10.0.0.1"), dns.TypePTR); dns.Field(reply.Answer[0], 1) != "cart.service.shop.nomad." {
		t.Errorf("want the names sorted:\n%v", reply)
	}

	expectLookups(t, shared.DNS, []lookupRow{
		{"ours does not fall through", ptr("10.0.0.1"), "cart.service.shop.nomad., web.service.default.nomad."},
		{"IPv4 falls through", ptr("10.0.0.2"), "host2.test."},
		{"IPv6 falls through", ptr("2001:db8::2"), "host6.test."},
		{"an instance outside the listed zones", ptr("192.0.2.9"), "host9.test."},
	})
	dedicated.Expect(t, reverseName(t, "10.0.0.2"), dns.TypePTR, rig.NXDomain)
	serve(strings.Replace(forwarding, "forward . ", "forward consul ", 1)).Expect(t, reverseName(t, "10.0.0.2"), dns.TypePTR, rig.NXDomain)
	asStubZone := new(dns.Msg).SetQuestion(dns.Fqdn(reverseName(t, "10.0.0.2")), dns.TypePTR)
	asStubZone.RecursionDesired = false
	if reply, err := shared.Exchange(asStubZone); err != nil || reply.Rcode != dns.RcodeNameError {
		t.Errorf("a resolver that has delegated the zone got %v, %v", reply, err)
	}

	nomad.StopJob(t, shop)
	alone.Await(t, reverseName(t, "10.0.0.1"), dns.TypePTR, "web.service.default.nomad.")
}
