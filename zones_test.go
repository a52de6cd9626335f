package nomad

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func (h *harness) putWebInTwoNamespaces() {
	h.put(0, service("web", at("10.0.0.1", 80, "blue")), service("shop/web", at("10.0.0.2", 80, "green")))
}

func TestSubZonesReadNamesAsTheirParentDoes(t *testing.T) {
	for zones, lines := range map[string][]string{
		"nomad service.shop.nomad": {
			"web.service.shop.nomad A => 10.0.0.2",
			"green.web.service.shop.nomad SRV => 1 1 80 10-0-0-2-80.addr.service.shop.nomad.",
			"_web._tcp.service.shop.nomad SRV => 1 1 80 10-0-0-2-80.addr.service.shop.nomad.",
			"10-0-0-2-80.addr.service.shop.nomad A => 10.0.0.2",
			"web.default.service.shop.nomad A => NXDOMAIN",
			"service.shop.nomad NS => ns.addr.service.shop.nomad.",
			"service.shop.nomad A => NODATA",
		},
		"service.shop.dc1.nomad dc1.nomad nomad": {"web.service.shop.dc1.nomad A => 10.0.0.2", "web.service.dc1.nomad A => NXDOMAIN"},
		"nomad shop.nomad":                       {"web.service.shop.nomad A => 10.0.0.2", "web.shop.nomad A => 10.0.0.2"},
		"service.nomad shop.service.nomad":       {"web.shop.service.nomad A => 10.0.0.2"},
		"nomad service.empty.nomad":              {"empty.nomad A => NODATA", "service.empty.nomad A => NODATA", "web.service.empty.nomad A => NXDOMAIN"},
		"nomad web.service.shop.nomad":           {"web.service.shop.nomad A => 10.0.0.2", "web.service.shop.nomad NS => ns.addr.web.service.shop.nomad."},
		"nomad addr.nomad":                       {"10-0-0-2-80.addr.nomad A => 10.0.0.2", "addr.nomad NS => ns.addr.nomad."},
		"service.consul":                         {"blue.web.service.consul A => 10.0.0.1", "web.shop.service.consul A => NXDOMAIN"},
		// These are zones of their own.
		"eu.nomad":                      {"web.service.shop.eu.nomad A => 10.0.0.2"},
		"service.eu.nomad":              {"web.shop.service.eu.nomad A => 10.0.0.2"},
		"example.org nomad.example.org": {"web.service.shop.nomad.example.org A => 10.0.0.2"},
		". service.nomad":               {"web.shop.service.nomad A => 10.0.0.2", "web.service.shop SRV => 1 1 80 10-0-0-2-80.addr."},
	} {
		t.Run(zones, func(t *testing.T) {
			h := newHarness(t, zones, "consul_zone consul")
			h.putWebInTwoNamespaces()
			h.expect(lines...)
		})
	}
}

func TestParentTargetsLieBesideTheServicesName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "nomad", "srv_targets parent", "consul_zone consul")
		h.putWebInTwoNamespaces()
		for name, parent := range map[string]string{
			"_mongodb._tcp.web.service.default.nomad":      "service.default.nomad",
			"_mongodb._tcp.blue.web.service.default.nomad": "web.service.default.nomad",
			"WEB.Service.default.dc1.nomad":                "service.default.dc1.nomad",
			"_web._tcp.service.nomad":                      "service.nomad",
			"web.default.nomad":                            "default.nomad",
			"web.service.consul":                           "service.consul",
			"_web._tcp.consul":                             "consul",
		} {
			target := "10-0-0-1-80.addr." + parent
			h.expect(name+" SRV => 1 1 80 "+target+".", target+" A => 10.0.0.1", "addr."+parent+" A => NODATA")
		}
		h.expect("10-0-0-9-80.addr.service.default.nomad A => NXDOMAIN", "addr.service.nope.nomad A => NXDOMAIN")

		long := strings.Repeat(strings.Repeat("t", 50)+".", 3) + strings.Repeat("t", 50)
		h.put(0, service("web", at("10.0.0.3", 80, "a."+long)))
		h.expect("a."+long+".web.service.default.nomad SRV => 1 1 80 10-0-0-3-80.addr.nomad.", "10-0-0-1-80.addr.service.default.nomad A => 10.0.0.1")
		time.Sleep(time.Minute)
		h.expect("10-0-0-1-80.addr.service.default.nomad A => NXDOMAIN")
	})
}

func TestMergedNamespacesAreUnknownOnlyIfNothingIsFound(t *testing.T) {
	h := newHarness(t, "nomad", "consul_zone all *", "consul_zone two Shop default", "consul_zone one shop")
	h.putWebInTwoNamespaces()
	h.put(0, service("blog/web", at("10.0.0.3", 80)), registry.Service{Key: registry.Key{Namespace: "blog", Service: "huge"}, Unread: true})
	h.expect(
		"web.service.all A => 10.0.0.1, 10.0.0.2, 10.0.0.3",
		"web.service.two A => 10.0.0.1, 10.0.0.2",
		"web.service.one A => 10.0.0.2",
		"huge.service.all A => SERVFAIL !Not Ready",
		"huge.service.two A => NXDOMAIN",
	)
	h.put(0, service("blog/web"), service("blog/huge"))
	for _, scope := range []registry.Scope{{Denied: []string{"blog"}}, {Partial: true, Readable: []string{"default", "shop"}}} {
		h.setStatus(0, registry.Status{Loaded: true, Scope: scope})
		h.expect("web.service.all A => 10.0.0.1, 10.0.0.2", "nope.service.all A => SERVFAIL !Other", "nope.service.two A => NXDOMAIN")
	}
	h.setStatus(0, registry.Status{Loaded: true, Scope: registry.Scope{Denied: []string{"default"}}})
	h.expect("nope.service.two A => SERVFAIL !Other", "nope.service.one A => NXDOMAIN")
}

func TestANamespaceOutsideTheScopeTakesNoNameFromTheNextPlugin(t *testing.T) {
	h := newHarness(t, "nomad", "consul_zone consul *", "fallthrough")
	h.setStatus(0, registry.Status{Loaded: true, Scope: registry.Scope{Denied: []string{"flood"}}})
	h.put(0, registry.Service{Key: registry.Key{Namespace: "blog", Service: "unread"}, Unread: true})
	h.next = test.HandlerFunc(func(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
		reply := new(dns.Msg).SetReply(r)
		if question := r.Question[0]; strings.HasPrefix(question.Name, "nope.") {
			reply.Rcode = dns.RcodeNameError
		} else {
			reply.Answer = []dns.RR{test.A(question.Name + " 5 IN A 192.0.2.1")}
		}
		return dns.RcodeSuccess, w.WriteMsg(reply)
	})
	if got := h.ask("vault.service.consul", dns.TypeA); len(got.Answer) != 1 {
		t.Errorf("a name that only Consul has: got %v", got)
	}
	h.expect(
		"nope.service.consul A => SERVFAIL !Other",
		"unread.service.consul A => SERVFAIL !Not Ready",
		"vault.service.flood.nomad A => SERVFAIL !Other",
	)
}

func TestPrefixPicksThePortThatIsTaggedForIt(t *testing.T) {
	h := newHarness(t, "nomad", "consul_zone consul")
	h.put(0,
		service("voice", at("10.0.0.1", 5060, "_sip._udp"), at("10.0.0.1", 5061, "_sips._tcp")),
		service("apt", append(many(20, ipv4, "metrics"), at("10.0.0.2", 80, "HTTP"))...),
		service("down", at("10.0.0.3", 80, "http", failingTag), at("10.0.0.3", 9100)),
	)
	h.expect(
		"_sip._udp.voice.service.consul SRV => 1 1 5060 10-0-0-1-5060.addr.consul.",
		"_sip._tcp.voice.service.consul SRV => NXDOMAIN",
		"_sips._tcp.voice.service.default.nomad SRV => 1 1 5061 10-0-0-1-5061.addr.nomad.",
		"_x._tcp.voice.service.nomad SRV => 1 1 5060 10-0-0-1-5060.addr.nomad., 1 1 5061 10-0-0-1-5061.addr.nomad.",
		"_http._tcp.apt.service.default.nomad SRV => 1 1 80 10-0-0-2-80.addr.nomad.",
		"_http._tcp.down.service.default.nomad SRV => NXDOMAIN",
	)
}

func TestConsulNamesThatNameNothingOfOurs(t *testing.T) {
	h := newHarness(t, "nomad", "consul_zone consul", "consul_zone moving", "fallthrough moving")
	h.putWebInTwoNamespaces()
	h.expect(
		"0a000001.addr.dc1.consul A => 10.0.0.1",
		"c0000201.addr.dc1.consul A => NXDOMAIN",
		"web.service.dc1.peer.consul A => NXDOMAIN",
		"web.service.home.peer.dc1.dc.consul A => NXDOMAIN",
		"web.query.consul A => 10.0.0.1",
		"web.query.moving A => NXDOMAIN",
		"n1.node.consul A => NXDOMAIN",
		"web.virtual.consul A => NXDOMAIN",
	)
}

func TestTierOfDeadAliasesIsPassedOver(t *testing.T) {
	h := newHarness(t, "nomad", "locality near dc1 dc2")
	far := in("dc2", at("10.0.0.2", 80))
	h.put(0,
		service("web", at("10.0.0.1", 80)),
		service("hollow", at("unresolved.example.test", 80)),
		service("dead", at("gone.service.nomad", 80), far),
		service("twice", at("hollow.service.nomad", 80), far),
		service("loop", at("loop.service.default.near.nomad", 80), far),
		service("alive", at("web.service.nomad", 80), far),
	)
	h.expect(
		"dead.service.default.near.nomad A => 10.0.0.2",
		"dead.service.default.near.nomad SRV => 1 1 80 10-0-0-2-80.addr.nomad.",
		"twice.service.default.near.nomad A => 10.0.0.2",
		"loop.service.default.near.nomad A => 10.0.0.2",
		"alive.service.default.near.nomad A => 10.0.0.1",
	)
}

func TestTransferHasTheNamesOfMergedNamespacesNodesAndParentTargets(t *testing.T) {
	h := newHarness(t, "nomad service.shop.nomad 10.0.0.0/8", "consul_zone consul *", "node_names", "srv_targets parent")
	h.putWebInTwoNamespaces()
	if _, err := h.Transfer("nomad.", 0); err == nil {
		t.Error("the zone was transferred without its nodes")
	}
	h.putNodes(0, registry.Node{ID: "n1", Name: "host", Datacenter: "dc1", Address: "10.9.0.1"})
	for zone, owners := range map[string][]string{
		"nomad.":              {"host.node.nomad.", "n1.node.dc1.nomad.", "10-0-0-1-80.addr.service.default.nomad."},
		"service.shop.nomad.": {"green.web.service.shop.nomad.", "10-0-0-2-80.addr.web.service.shop.nomad."},
		"consul.":             {"blue.web.service.consul.", "green.web.service.consul.", "host.node.consul."},
		"10.in-addr.arpa.":    {"1.0.9.10.in-addr.arpa."},
	} {
		sent := map[string]int{}
		for batch := range h.startTransfer(zone) {
			for _, record := range batch {
				sent[record.Header().Name]++
				sent[record.String()]++
				if record.Header().Rrtype != dns.TypeSOA && sent[record.String()] > 1 {
					t.Errorf("sent twice: %s", record)
				}
			}
		}
		for _, owner := range owners {
			if sent[owner] == 0 {
				t.Errorf("%s lacks %s", zone, owner)
			}
		}
	}
}
