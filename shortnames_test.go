package nomad

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/cache"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/allocs"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// clientsByAddress has no task that is known at once, other than that of shop.
type clientsByAddress map[string]allocs.Client

func (c clientsByAddress) Known(ip netip.Addr) allocs.Client {
	if client := c[ip.String()]; client.Namespace == "shop" {
		return client
	}
	return allocs.Client{}
}

func (c clientsByAddress) Identify(_ context.Context, ip netip.Addr) allocs.Client {
	return c[ip.String()]
}

var clientAddresses = map[string]string{
	"shop": "172.26.64.2", "billing": "172.26.64.3", "SHOP": "172.26.64.4", "new": "172.26.64.5",
	"container": "172.17.0.2", "node": "10.0.0.1", "peer": "10.0.0.2", "laptop": "10.9.9.9",
}

// shortHarness has a db in two namespaces, and a next plugin that gives 192.0.2.80 for all but db.
func shortHarness(t *testing.T, options ...string) (*harness, *shortNames) {
	h := newHarness(t, "nomad", append(options, "local_node "+someAlloc)...)
	clients := clientsByAddress{}
	for name, kind := range map[string]allocs.Kind{"container": allocs.Container, "node": allocs.Node, "peer": allocs.Remote, "laptop": allocs.Remote} {
		clients[clientAddresses[name]] = allocs.Client{Kind: kind}
	}
	for _, namespace := range []string{"shop", "billing", "SHOP"} {
		clients[clientAddresses[namespace]] = allocs.Client{Kind: allocs.Task, Owner: registry.Owner{Namespace: namespace}}
	}
	h.Clients = clients
	root := &shortNames{stanza: h.handler}
	root.next = plugin.HandlerFunc(func(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
		outside := new(dns.Msg).SetReply(r)
		if name := r.Question[0].Name; name == "db." {
			outside.Rcode, outside.Ns = dns.RcodeNameError, []dns.RR{test.SOA(". 60 SOA a. b. 1 1 1 1 60")}
		} else {
			outside.Answer = []dns.RR{test.A(name + " 60 A 192.0.2.80")}
		}
		return dns.RcodeSuccess, w.WriteMsg(outside)
	})
	h.put(0, service("shop/db", at("10.0.1.1", 5432)), service("billing/db", at("10.0.1.2", 5432)), service("db", at("10.0.1.3", 5432)),
		service("billing/ledger", at("10.0.1.4", 80)), service("shop/localhost", at("10.0.1.5", 80)))
	h.putNodes(0, registry.Node{ID: "n2", Name: "two", Address: "10.0.0.2"})
	h.next = root
	return h, root
}

// expectFrom checks lines of "CLIENT NAME TYPE => SUMMARY".
func expectFrom(t *testing.T, front plugin.Handler, lines ...string) {
	t.Helper()
	for _, line := range lines {
		asked, want, _ := strings.Cut(line, " => ")
		fields := strings.Fields(asked)
		w := &wire{ResponseWriter: test.ResponseWriter{RemoteIP: clientAddresses[fields[0]]}}
		if code, err := front.ServeDNS(t.Context(), w, question(fields[1], dns.StringToType[fields[2]], 0)); code != dns.RcodeSuccess || err != nil {
			t.Fatalf("%s: code %d, error %v", asked, code, err)
		}
		got := "silence"
		if len(w.replies) > 0 {
			if got = summary(w.replies[0]); w.replies[0].Authoritative && len(w.replies[0].Ns) > 0 {
				t.Errorf("%s: a resolver would keep this for others: %v", asked, w.replies[0].Ns)
			}
		}
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", asked, got, want)
		}
	}
}

func TestAShortNameIsInTheClientsNamespace(t *testing.T) {
	h, _ := shortHarness(t, "short_names")
	expectFrom(t, h,
		"shop db A => 10.0.1.1",
		"shop DB A => 10.0.1.1",
		"billing db A => 10.0.1.2",
		"shop db AAAA => NODATA",
		"shop db SRV => 1 1 5432 10-0-1-1-5432.addr.nomad.",
		"shop db.service.billing.nomad A => 10.0.1.2",

		"shop ledger A => 192.0.2.80",
		"shop db TXT => NXDOMAIN",
		"shop db.shop A => 192.0.2.80",
		"shop localhost A => 192.0.2.80",
		"node db A => NXDOMAIN",
		"container db A => NXDOMAIN",
		"laptop db A => NXDOMAIN",

		"SHOP db A => SERVFAIL",
		"new db A => silence",
		"new db.service.shop.nomad A => 10.0.1.1",
		"peer db A => silence",
		"peer example.org A => 192.0.2.80",
	)
}

func TestTheNodeGetsShortNamesOnlyFromItsGivenNamespace(t *testing.T) {
	h, _ := shortHarness(t, "short_names billing")
	expectFrom(t, h, "node db A => 10.0.1.2", "shop db A => 10.0.1.1", "container db A => NXDOMAIN", "laptop db A => NXDOMAIN")
}

func TestAShortNameHasTheVirtualAddress(t *testing.T) {
	h, _ := shortHarness(t, "short_names", "virtual")
	expectFrom(t, h, "shop db A => SERVFAIL")
	h.Live.SetVirtual(addressByNamespace{"default": "244.0.0.1", "shop": "244.0.0.2", "billing": "244.0.0.3"})
	expectFrom(t, h, "shop db A => 244.0.0.2", "billing db A => 244.0.0.3", "shop db AAAA => NODATA", "shop ledger A => 192.0.2.80")
}

func TestAShortNameIsNotPassedOnWithoutData(t *testing.T) {
	h, _ := shortHarness(t, "short_names")
	h.setStatus(0, registry.Status{})
	expectFrom(t, h, "shop other A => SERVFAIL", "node other A => 192.0.2.80")
}

func TestAClientThatIsNotAllowedGetsNoShortName(t *testing.T) {
	_, root := shortHarness(t, "short_names", "allow 172.26.64.3/32")
	expectFrom(t, root, "shop db A => NXDOMAIN", "billing db A => 10.0.1.2")
}

func TestShortNamesStayOutOfTheCache(t *testing.T) {
	_, root := shortHarness(t, "short_names")
	shared := cache.New()
	shared.Next = root
	front := bypassCache(shared, root)
	expectFrom(t, front, "node db A => NXDOMAIN", "shop db A => 10.0.1.1", "billing db A => 10.0.1.2", "shop example.org A => 192.0.2.80")
	root.next = nil
	expectFrom(t, front, "billing example.org A => 192.0.2.80")
}

func TestTheRootZoneNeedsItsBlock(t *testing.T) {
	_, _, address := fakeNomad(t)
	for option, want := range map[string]string{"short_names": "short_names needs a server block", "capture 203.0.113.2": "capture needs a server block"} {
		if _, err := tryServer(t, block("nomad", nomadBlock(address, option, "local_node "+someAlloc))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", option, err, want)
		}
	}
}
