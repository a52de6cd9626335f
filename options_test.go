package nomad

import (
	"iter"
	"maps"
	"net/netip"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

func (h *harness) askFrom(client, name string, qtype uint16) *dns.Msg {
	h.t.Helper()
	return h.exchange(question(name, qtype, 1232), &wire{ResponseWriter: test.ResponseWriter{RemoteIP: client}})
}

func TestExplainIsOnlyForItsNetworks(t *testing.T) {
	h := newHarness(t, "nomad", "explain 127.0.0.0/8 ::1")
	for client, rcode := range map[string]int{"127.0.0.9": dns.RcodeSuccess, "::1": dns.RcodeSuccess, "10.0.0.1": dns.RcodeRefused, "::2": dns.RcodeRefused} {
		for _, name := range []string{"_status.nomad", "_why.web.service.nomad"} {
			if reply := h.askFrom(client, name, dns.TypeTXT); reply.Rcode != rcode || (len(reply.Answer) > 0) != (rcode == dns.RcodeSuccess) {
				t.Errorf("%s from %s: %s", name, client, summary(reply))
			}
		}
	}
}

func TestAllowRefusesOtherClientsWhateverTheName(t *testing.T) {
	h := newHarness(t, "nomad", "allow 10.0.0.0/8", "allow 192.0.2.1", "fallthrough")
	h.next = test.NextHandler(dns.RcodeYXRrset, nil)
	h.put(0, service("web", at("10.0.0.1", 80)))
	for _, client := range []string{"10.1.1.1", "::ffff:192.0.2.1"} {
		if got := summary(h.askFrom(client, "web.service.nomad", dns.TypeA)); got != "10.0.0.1" {
			t.Errorf("%s got %s", client, got)
		}
	}
	for _, name := range []string{"web.service.nomad", "nope.service.nomad", "example.org"} {
		reply := h.askFrom("192.0.2.2", name, dns.TypeA)
		if extended := extendedErrorOf(reply); summary(reply) != "REFUSED" || extended == nil || extended.InfoCode != dns.ExtendedErrorCodeProhibited {
			t.Errorf("%s:\n%v", name, reply)
		}
	}
}

func TestNodeNames(t *testing.T) {
	h := newHarness(t, "nomad 10.0.0.0/8", "node_names")
	h.put(0, service("web", at("10.0.0.1", 80)), service("node/web", at("10.0.0.9", 80)), service("alias", at("one.node.nomad", 80)))
	h.expect(
		"one.node.nomad A => SERVFAIL !Not Ready",
		"alias.service.nomad A => SERVFAIL !Not Ready",
		"2.0.0.10.in-addr.arpa PTR => SERVFAIL !Not Ready",
		"nope.default.nomad A => NXDOMAIN",
		"web.service.node.nomad A => 10.0.0.9",
	)
	node := func(id, name, address string) registry.Node {
		return registry.Node{ID: id, Name: name, Datacenter: "dc1", Address: address}
	}
	h.putNodes(0, node("n1", "One", "10.0.0.1"), node("n2", "twin", "10.0.0.2"), node("n3", "twin", "10.0.0.3"),
		node("n4", "n1", "10.0.0.4"), node("n5", "no name!", "10.0.0.5"), node("n6", "named", "host.example.test"))
	h.expect(
		"one.node.nomad A => 10.0.0.1",
		"one.node.nomad SRV => NODATA",
		"alias.service.nomad A => 10.0.0.1",
		"1.0.0.10.in-addr.arpa PTR => one.node.nomad., web.service.default.nomad.",
		"twin.node.nomad A => SERVFAIL !Other",
		"2.0.0.10.in-addr.arpa PTR => n2.node.nomad.",
		"n1.node.nomad A => 10.0.0.1",
		"4.0.0.10.in-addr.arpa PTR => n4.node.nomad.",
		"5.0.0.10.in-addr.arpa PTR => n5.node.nomad.",
		"named.node.nomad A => SERVFAIL !Other",
	)
	h.putNodes(0, registry.Node{ID: "n2", Gone: true})
	h.expect("twin.node.nomad A => 10.0.0.3", "n2.node.nomad A => NXDOMAIN", "2.0.0.10.in-addr.arpa PTR => NXDOMAIN")
	if nodes := h.stores[0].Snapshot().Dump().Nodes; len(nodes) != 5 || nodes[0].Name != "One" {
		t.Errorf("a reload would carry over %v", nodes)
	}
}

func TestNodeNameDoesNotFailOverToItsNamesake(t *testing.T) {
	h := newHarness(t, "nomad", "node_names", "cluster eu {\n}", "locality near home eu", "default_locality near")
	h.putNodes(1, registry.Node{ID: "e1", Name: "one", Datacenter: "dc1", Address: "10.1.0.1"})
	h.expect("one.node.nomad A => SERVFAIL !Not Ready", "e1.node.nomad A => 10.1.0.1", "one.node.eu.nomad A => 10.1.0.1")
	h.putNodes(0)
	h.expect("one.node.nomad A => 10.1.0.1")
	h.putNodes(0, registry.Node{ID: "n1", Name: "one", Datacenter: "dc1", Address: "10.0.0.1"})
	h.expect("one.node.nomad A => 10.0.0.1")
}

func TestKeywordsExistOnlyWithTheirOption(t *testing.T) {
	h := newHarness(t, "nomad")
	h.put(0, service("node/web", at("10.0.0.1", 80)), service("virtual/web", at("10.0.0.2", 80)), service("addr", at("10.0.0.3", 80, "10-0-0-1-80")))
	h.expect("web.node.nomad A => 10.0.0.1", "web.virtual.nomad A => 10.0.0.2", "10-0-0-1-80.addr.service.default.nomad A => 10.0.0.3")
}

// addressByNamespace gives the services of a namespace one address. The service "ports" has no name.
type addressByNamespace map[string]string

// As a Router does, it has no address for a service that was never registered.
func (a addressByNamespace) Address(name view.VirtualName) (ip netip.Addr, problem string, nameless bool) {
	if name.Service == "ports" {
		return ip, "it has several ports", true
	}
	if name.Service == "web" || name.Service == "db" && name.Namespace != "default" {
		ip, _ = netip.ParseAddr(a[name.Namespace])
	}
	return ip, "the range is full", false
}

func (a addressByNamespace) Namespaces() iter.Seq[string] { return maps.Keys(a) }

func (addressByNamespace) NameIn(netip.Prefix) (first view.VirtualName, known bool) {
	return first, true
}

func (addressByNamespace) Explain(name view.VirtualName) []string {
	return []string{"rule of " + name.Namespace}
}

func TestVirtualNames(t *testing.T) {
	h := newHarness(t, "nomad", "virtual", "local_node "+someAlloc, "explain", "consul_zone consul *", "cluster eu {\n}")
	h.putWebInTwoNamespaces()
	h.put(0, service("shop/db", at("10.0.0.3", 80, failingTag)), service("ports", at("10.0.0.4", 80)), service("late/db2", at("10.0.0.5", 80)))
	h.expect("web.virtual.nomad A => SERVFAIL !Not Ready")
	h.Live.SetVirtual(addressByNamespace{"default": "244.0.0.1", "shop": "244.0.0.2"})
	h.setStatus(1, registry.Status{})
	h.expect(
		"web.virtual.nomad A => 244.0.0.1",
		"web.virtual.shop.nomad A => 244.0.0.2",
		"web.virtual.shop.nomad AAAA => NODATA",
		"db.virtual.shop.nomad A => 244.0.0.2",
		"db.virtual.default.nomad A => NXDOMAIN",
		"example.org.virtual.default.nomad A => NXDOMAIN",
		"ports.virtual.nomad A => NXDOMAIN !Other",
		"db2.virtual.late.nomad A => SERVFAIL !Other",
		"virtual.nomad A => NODATA",
		"virtual.shop.nomad A => NODATA",
		"virtual.nope.nomad A => NXDOMAIN",
		"db.virtual.consul A => 244.0.0.2",
		"web.virtual.consul A => SERVFAIL !Other",
		"web.virtual.shop.ns.consul A => 244.0.0.2",
		"virtual.consul A => NODATA",
		`_why.db.virtual.shop.nomad TXT => "address=10.0.0.3 port=80 job=shop alloc=`+someAlloc+` node=n1 checks=off datacenter=dc1 cluster=home: `+
			`withheld: a check fails", "read as the virtual address of service=db namespace=shop", "result=NOERROR", "rule of shop"`,
	)
	if zone := h.transferWhile(func() {}); strings.Contains(zone, "virtual") {
		t.Errorf("a secondary has no rules for these:\n%s", zone)
	}
}
