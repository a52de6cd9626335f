package nomad

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/test"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestAnswersFollowWhatIsRegistered(t *testing.T) {
	h := newHarness(t, "nomad")
	h.put(0,
		service("web", at("10.0.0.1", 80, "v1.2", "Blue"), at("10.0.0.1", 81), in("DC2", at("[2001:db8::1]", 80))),
		service("WEB", at("::ffff:10.0.0.1", 80)),
		service("portless", at("10.0.0.2", 0), at("10.0.0.3", 70000), at("10.0.0.4", -1)),
		service("mixed", at("10.0.0.5", 1), at("", 0), at("not an address!", 1), at("fe80::1%lo", 1), at("10.0.0.256", 1), at("10.0.0.6:80", 1)),
		service("\u212aelvin", at("10.0.0.7", 1)),
	)
	h.expect(
		"web.service.default.nomad A => 10.0.0.1",
		"WeB.Service.Default.Nomad AAAA => 2001:db8::1",
		"web.service.default.nomad SRV => 1 1 80 10-0-0-1-80.addr.nomad., 1 1 80 2001-db8-0-0-0-0-0-1-80.addr.nomad., 1 1 81 10-0-0-1-81.addr.nomad.",
		"web.service.default.nomad ANY => 10.0.0.1",
		"web.service.default.nomad HTTPS => NODATA",
		"web.service.default.dc2.nomad A => NODATA",
		"blue.web.service.default.nomad SRV => 1 1 80 10-0-0-1-80.addr.nomad.",
		"blue.web.service.default.dc2.nomad A => NXDOMAIN",
		"2.web.service.default.nomad A => NODATA",
		`v1\.2.web.service.default.nomad A => NXDOMAIN`,
		"_web._tcp.service.nomad A => NODATA",
		"_web._blue.service.nomad ANY => 1 1 80 10-0-0-1-80.addr.nomad.",
		"10-0-0-1-81.addr.nomad A => 10.0.0.1",
		"10-0-0-1-81.addr.nomad AAAA => NODATA",
		"10-0-0-1-82.addr.nomad A => NXDOMAIN",
		"portless.service.nomad A => 10.0.0.2, 10.0.0.3, 10.0.0.4",
		"portless.service.nomad SRV => NODATA",
		"10-0-0-2-0.addr.nomad A => NXDOMAIN",
		"mixed.service.nomad SRV => 1 1 1 10-0-0-5-1.addr.nomad.",
		"kelvin.service.nomad A => NXDOMAIN",
		"nomad NS => ns.addr.nomad.",
		"nomad A => NODATA",
		"ns.addr.nomad A => 127.0.0.1",
		"_status.nomad TXT => NXDOMAIN",
		"_why.web.service.nomad TXT => NXDOMAIN",
	)
	if owner := h.ask("WeB.service.NOMAD", dns.TypeA).Answer[0].Header().Name; owner != "WeB.service.NOMAD." {
		t.Errorf("owner %q does not echo the question", owner)
	}
}

func TestWhatIsUnknownIsNeverNXDOMAIN(t *testing.T) {
	h := newHarness(t, "nomad 10.0.0.0/8", "max_stale 1h", "fallthrough")
	h.setStatus(0, registry.Status{})
	h.next = test.NextHandler(dns.RcodeRefused, nil)
	for _, name := range []string{"web.service.nomad", "nomad", "addr.nomad", "a.b.c.d.e.nomad", "10-0-0-1-80.addr.nomad", "1.0.0.10.in-addr.arpa"} {
		h.expect(name + " A => SERVFAIL !Not Ready")
	}
	h.next = nil

	h.put(0, service("web", at("10.0.0.1", 80)), registry.Service{Key: registry.Key{Namespace: "big", Service: "huge"}, Unread: true})
	h.setStatus(0, registry.Status{Loaded: true, StaleSince: time.Now().Add(-time.Minute)})
	h.expect(
		"web.service.nomad A => 10.0.0.1 !Stale Answer",
		"nope.service.nomad A => NXDOMAIN !Stale NXDOMAIN Answer",
		"huge.service.big.nomad A => SERVFAIL !Not Ready",
		"service.big.nomad A => NODATA !Stale Answer",
		"service.big.dc9.nomad A => SERVFAIL !Not Ready",
		"_tcp.huge.service.big.nomad A => SERVFAIL !Not Ready",
		"any.job.big.nomad A => SERVFAIL !Not Ready",
		"any.job.default.nomad A => NXDOMAIN !Stale NXDOMAIN Answer",
	)
	h.setStatus(0, registry.Status{Loaded: true, StaleSince: time.Now().Add(-2 * time.Hour)})
	h.expect("web.service.nomad A => SERVFAIL !No Reachable Authority")

	h.setStatus(0, registry.Status{Loaded: true, Scope: registry.Scope{Partial: true, Readable: []string{"default"}}})
	h.expect(
		"web.service.nomad A => 10.0.0.1",
		"nope.default.nomad A => NXDOMAIN",
		"default.dc1.nomad A => NODATA",
		"web.service.other.nomad A => SERVFAIL !Other",
		"service.other.dc1.nomad A => SERVFAIL !Other",
		"other.nomad A => SERVFAIL !Other",
	)
}

// A resolver that minimises its queries asks for these first, and takes NXDOMAIN for all below them.
func TestAncestorsOfADeniedNamespaceAreUnknown(t *testing.T) {
	h := newHarness(t, "nomad", "consul_zone consul shop")
	h.setStatus(0, registry.Status{Loaded: true, Scope: registry.Scope{Denied: []string{"default"}}})
	for _, name := range []string{"service.nomad", "default.nomad", "dc2.nomad", "dc.consul", "ns.consul", "dc2.dc.consul"} {
		h.expect(name + " A => SERVFAIL !Other")
	}
	h.expect("service.shop.nomad A => NXDOMAIN", "web.shop.nomad A => NXDOMAIN", "service.consul A => NXDOMAIN")
	h.put(0, service("shop/web", at("10.0.0.1", 80)))
	h.expect("service.nomad A => NODATA", "dc1.nomad A => NODATA", "dc2.nomad A => SERVFAIL !Other")
}

func TestAddressesThatWeCannotReadAreUnknown(t *testing.T) {
	unread := service("api")
	unread.Unread = true
	for name, row := range map[string]struct {
		hide func(*harness)
		want string
	}{
		"a denied namespace": {func(h *harness) {
			h.setStatus(0, registry.Status{Loaded: true, Scope: registry.Scope{Denied: []string{"shop"}}})
		}, "SERVFAIL !Other"},
		"a token for some namespaces": {func(h *harness) {
			h.setStatus(0, registry.Status{Loaded: true, Scope: registry.Scope{Partial: true, Readable: []string{"default"}}})
		}, "SERVFAIL !Other"},
		"an unread service": {func(h *harness) { h.put(0, unread) }, "SERVFAIL !Not Ready"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, "nomad 10.0.0.0/8", "consul_zone consul")
			h.put(0, service("web", at("10.0.0.1", 80)))
			expectOthers := func(want string) {
				t.Helper()
				h.expect("10-0-0-1-80.addr.nomad A => 10.0.0.1", "1.0.0.10.in-addr.arpa PTR => web.service.default.nomad.",
					"10-0-0-2-80.addr.nomad A => "+want, "0a000002.addr.dc1.consul A => "+want,
					"2.0.0.10.in-addr.arpa PTR => "+want, "1.0.10.in-addr.arpa PTR => "+want)
			}
			expectOthers("NXDOMAIN")
			row.hide(h)
			expectOthers(row.want)
			h.Fall.SetZonesFromArgs(nil)
			expectOthers("NXDOMAIN")
		})
	}
}

func TestOneStaleServiceHurtsOnlyItself(t *testing.T) {
	h := newHarness(t, "nomad", "max_stale 1h")
	recent, old := service("recent", at("10.0.0.1", 80)), service("old", at("10.0.0.2", 80))
	recent.StaleSince, old.StaleSince = time.Now().Add(-time.Minute), time.Now().Add(-2*time.Hour)
	h.put(0, recent, old, service("web", at("10.0.0.3", 80)))
	h.expect(
		"recent.service.nomad A => 10.0.0.1 !Stale Answer",
		"old.service.nomad A => SERVFAIL !No Reachable Authority",
		"shop.job.default.nomad A => SERVFAIL !No Reachable Authority",
		"web.service.nomad A => 10.0.0.3",
	)
}

func TestAddrNameOutlivesItsInstanceByTwoTTLs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "nomad", "ttl 10")
		h.put(0, service("web", at("10.0.0.1", 80)), service("slow", at("10.0.0.2", 80, "dns.ttl=100")))
		h.put(0, service("web"), service("slow"))
		time.Sleep(19 * time.Second)
		h.expect("10-0-0-1-80.addr.nomad A => 10.0.0.1", "web.service.nomad A => NXDOMAIN")
		time.Sleep(2 * time.Second)
		h.expect("10-0-0-1-80.addr.nomad A => NXDOMAIN", "10-0-0-2-80.addr.nomad A => 10.0.0.2")
		time.Sleep(180 * time.Second)
		h.expect("10-0-0-2-80.addr.nomad A => NXDOMAIN")
	})
}

func TestShortAllocIDMustBeUnique(t *testing.T) {
	h := newHarness(t, "nomad", "cluster eu {\n}")
	twin := at("10.0.0.2", 80)
	twin.Alloc = someAlloc[:35] + "2"
	h.put(0, service("web", at("10.0.0.1", 80)))
	h.put(1, service("db", twin))
	h.expect("aaaaaaaa.alloc.default.nomad A => 10.0.0.1", "aaaaaaaa.alloc.default.*.nomad A => SERVFAIL !Other")
	h.put(0, service("db", twin))
	h.expect(
		"aaaaaaaa.alloc.default.nomad A => SERVFAIL !Other",
		"web.aaaaaaaa.alloc.default.nomad A => SERVFAIL !Other",
		someAlloc+".alloc.default.nomad A => 10.0.0.1",
	)
}

func TestHostnamesMergeWithAddresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "nomad", "ttl 30", "fallthrough passed.nomad")
		h.hosts["over.example.test."] = hostnames.Result{State: hostnames.OverLimit}
		h.hosts["db.example.test."] = hostnames.Result{
			State: hostnames.Resolved, Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Expires: hostnames.ExpiryAt(time.Now().Add(10 * time.Second)),
		}
		h.hosts["gone.example.test."] = hostnames.Result{State: hostnames.Resolved}
		h.put(0,
			service("db", at("DB.example.test", 5432), at("10.0.0.1", 5432)),
			service("new", at("new.example.test", 1)),
			service("both", at("new.example.test", 1), at("10.0.0.2", 1)),
			service("gone", at("gone.example.test", 1)),
			service("alias", at("db.service.nomad", 1), at("10-0-0-2-1.addr.nomad", 1)),
			service("self", at("self.service.nomad", 1)),
			service("over", at("over.example.test", 1)),
			service("passed", at("elsewhere.passed.nomad", 1)),
			service("ping", at("pong.service.nomad", 1)),
			service("pong", at("ping.service.nomad", 1), at("10.0.0.3", 1)),
		)
		h.expect(
			"db.service.nomad A => 10.0.0.1, 192.0.2.1",
			"db.service.nomad SRV => 1 1 5432 10-0-0-1-5432.addr.nomad., 1 1 5432 db.example.test.",
			"new.service.nomad A => SERVFAIL !Not Ready",
			"new.service.nomad SRV => 1 1 1 new.example.test.",
			"both.service.nomad AAAA => NODATA",
			"gone.service.nomad A => NODATA",
			"alias.service.nomad A => 10.0.0.1, 10.0.0.2, 192.0.2.1",
			"alias.service.nomad SRV => 1 1 1 10-0-0-2-1.addr.nomad., 1 1 1 db.service.nomad.",
			"self.service.nomad A => SERVFAIL !Other",
			"over.service.nomad A => SERVFAIL !Not Ready",
			"over.service.nomad SRV => 1 1 1 over.example.test.",
			"passed.service.nomad A => SERVFAIL !Other",
			"ping.service.nomad A => 10.0.0.3",
		)
		for _, step := range []struct{ wait, ttl uint32 }{{0, 10}, {4, 6}, {60, 1}} {
			time.Sleep(time.Duration(step.wait) * time.Second)
			for _, name := range []string{"db.service.nomad", "alias.service.nomad"} {
				if got := h.ask(name, dns.TypeA).Answer[0].Header().Ttl; got != step.ttl {
					t.Errorf("%s: TTL %d, want %d", name, got, step.ttl)
				}
			}
		}
	})
}

func TestNamesInOurOwnZonesAreFollowedOnlySoFar(t *testing.T) {
	h := newHarness(t, "nomad")
	const maxAliasDepth, maxAliases = 4, 32
	var wide []registry.Registration
	for i := range maxAliases + 1 {
		name := fmt.Sprint("link", i)
		h.put(0, service(name, at(ipv4(i+1), 1), at(fmt.Sprintf("link%d.service.nomad", i+1), 1)), service("leaf-"+name, at(ipv4(i+1), 1)))
		wide = append(wide, at("leaf-"+name+".service.nomad", 1))
	}
	h.put(0, service("wide", wide...))
	for name, want := range map[string]int{"link0": 1 + maxAliasDepth, "wide": maxAliases} {
		if got := len(h.ask(name+".service.nomad", dns.TypeA).Answer); got != want {
			t.Errorf("%s has %d addresses, want %d", name, got, want)
		}
	}
}

func TestReverseZones(t *testing.T) {
	h := newHarness(t, "nomad 10.0.0.0/8 2001:db8::/32", "cluster eu {\n}")
	h.put(0, service("web", at("10.0.5.1", 80), at("10.0.5.1", 81), at("2001:db8::1", 80)), service("prod/api", at("10.0.5.1", 0)))
	h.put(1, service("db", at("10.0.5.1", 80)))
	v6, _ := dns.ReverseAddr("2001:db8::1")
	h.expect(
		"1.5.0.10.in-addr.arpa PTR => api.service.prod.nomad., db.service.default.eu.nomad., web.service.default.nomad.",
		"1.5.0.10.in-addr.arpa A => NODATA",
		"5.0.10.in-addr.arpa PTR => NODATA",
		"4.0.10.in-addr.arpa PTR => NXDOMAIN",
		"01.5.0.10.in-addr.arpa PTR => NXDOMAIN",
		"1.1.5.0.10.in-addr.arpa PTR => NXDOMAIN",
		"10.in-addr.arpa NS => ns.addr.nomad.",
		v6+" PTR => web.service.default.nomad.",
		v6[6:]+" PTR => NODATA",
		"2"+v6[1:]+" PTR => NXDOMAIN",
	)
	h.setStatus(1, registry.Status{})
	h.expect("2.5.0.10.in-addr.arpa PTR => SERVFAIL !Not Ready")
	h.Fall.SetZonesFromArgs(nil)
	h.expect("2.5.0.10.in-addr.arpa PTR => NXDOMAIN")
}

func TestOtherQueriesGoOnOrAreRefused(t *testing.T) {
	const fromNext = dns.RcodeYXRrset
	h := newHarness(t, "nomad", "fallthrough other.nomad")
	h.next = test.NextHandler(fromNext, nil)
	h.put(0, service("other/web", at("10.0.0.1", 80)))
	changed := func(change func(*dns.Msg)) *dns.Msg {
		query := question("web.other.nomad", dns.TypeA, 0)
		change(query)
		return query
	}
	for name, row := range map[string]struct {
		query *dns.Msg
		code  int
	}{
		"outside":                 {question("example.org", dns.TypeA, 0), fromNext},
		"outside by escaped dot":  {question(`web\.nomad`, dns.TypeA, 0), fromNext},
		"missing, falls through":  {question("db.other.nomad", dns.TypeA, 0), fromNext},
		"missing, does not":       {question("db.default.nomad", dns.TypeA, 0), dns.RcodeSuccess},
		"NODATA does not":         {question("web.other.nomad", dns.TypeMX, 0), dns.RcodeSuccess},
		"AXFR without the plugin": {question("nomad", dns.TypeAXFR, 0), dns.RcodeRefused},
		"class CH":                {changed(func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }), dns.RcodeRefused},
		"NOTIFY":                  {changed(func(m *dns.Msg) { m.Opcode = dns.OpcodeNotify }), dns.RcodeNotImplemented},
	} {
		w := &wire{}
		code, _ := h.ServeDNS(t.Context(), w, row.query)
		if code != row.code || (len(w.replies) == 1) != (code == dns.RcodeSuccess) {
			t.Errorf("%s: code %d and %d replies, want code %d", name, code, len(w.replies), row.code)
		}
	}
}

func TestClientsCannotInventMetricLabels(t *testing.T) {
	h := newHarness(t, "nomad")
	h.put(0, service("prod/web", at("10.0.0.1", 80)))
	for _, name := range []string{"web.prod", "nope.prod", "web.invented", "x.y.job.invented", "web.service"} {
		h.ask(name+".nomad", dns.TypeA)
	}
	families, err := prometheus.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	if text := fmt.Sprint(families); !strings.Contains(text, `"prod"`) || strings.Contains(text, "invented") {
		t.Errorf("want series for prod and none for the made-up namespace:\n%s", text)
	}
}

func FuzzServeDNS(f *testing.F) {
	h := newHarness(f, "nomad service.stock service.shop.nomad 10.0.0.0/8 2001:db8::/32", "explain", "consul_zone consul *",
		"node_names", "srv_targets parent", "virtual", "local_node "+someAlloc, "cluster eu {\n}",
		"locality near node=n1 dc1:2,eu:1 {service}.{namespace}.example.org.")
	h.put(0, service("web", many(40, ipv4, "a.b")...), service("self", at("self.service.nomad", 1), at("\\\"\x00é", 1)))
	h.put(1, service("web", many(40, ipv6)...))
	h.putNodes(0, registry.Node{ID: "n1", Name: "a.b", Datacenter: "dc1", Address: "10.0.0.1"})
	long := strings.Repeat(strings.Repeat("a", 59)+".", 4)
	for _, name := range []string{
		"web.service.default.near.nomad", "x.service.y.near.nomad", `\000\..\255.nomad`, long + "a.b.c.d.nomad", "_why.self.service.nomad",
		"_why._why.web.service.default.*.nomad", "_why.nomad", "_status.nomad", "_._.consul", "_web._tcp.shop.job.default.nomad",
		"aaaaaaaa.alloc.default.*.nomad", "1.0.0.10.in-addr.arpa", "10-0-0-1-20001.addr.service.stock", "ns.addr.consul", "nomad",
		"_why.a.b.node.nomad", "_why.web.virtual.consul", "_web._tcp.default.ns.eu.peer.consul", "0a000001.addr.dc1.consul", "addr.service.shop.nomad",
	} {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeSRV, dns.TypeTXT, dns.TypeANY} {
			packed, err := question(name, qtype, 600).Pack()
			if err != nil {
				f.Fatal(name, err)
			}
			f.Add(packed)
		}
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		query := new(dns.Msg)
		// The server drops these before any plugin sees them.
		if query.Unpack(packed) != nil || len(query.Question) != 1 || len(query.Extra) > 1 {
			return
		}
		w := &wire{}
		size := (&request.Request{W: w, Req: query}).Size()
		code, err := h.ServeDNS(context.Background(), request.NewScrubWriter(query, w), query)
		if written := plugin.ClientWrite(code); written && (err != nil || len(w.replies) != 1) || !written && len(w.replies) != 0 {
			t.Fatalf("%v: code %d, error %v, %d replies", query.Question, code, err, len(w.replies))
		}
		if w.size > size {
			t.Fatalf("%v: %d bytes for a client that takes %d", query.Question, w.size, size)
		}
	})
}
