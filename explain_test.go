package nomad

import (
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestWhyAccountsForEveryInstance(t *testing.T) {
	h := newHarness(t, "nomad", "explain", "cluster eu {\n}", "locality near dc1 dc2")
	odd := at("10.0.0.1", 80, "blue", "secret")
	odd.Job = "a\"b\\c\n☃"
	h.put(0, service("web", odd, at("10.0.0.2", 80, "blue", failingTag), at("10.0.0.3", 80),
		in("dc2", at("10.0.0.4", 80, "blue")), in("dc3", at("10.0.0.5", 80, "blue")), at("no address!", 80)))
	text := summary(h.ask("_why.blue.web.service.default.near.nomad", dns.TypeTXT))
	const place = " port=80 job=shop alloc=" + someAlloc
	for _, want := range []string{
		`"read as service=web namespace=default tag=blue where=near"`,
		`"result=NOERROR"`,
		"address=10.0.0.1 port=80 job=a'b?c?? alloc=" + someAlloc + ` node=n1 checks=off datacenter=dc1 cluster=home: served"`,
		"10.0.0.2" + place + " node=n1 checks=off datacenter=dc1 cluster=home: withheld: a check fails",
		"10.0.0.3" + place + " node=n1 checks=off datacenter=dc1 cluster=home: left out: it lacks the tag",
		"datacenter=dc2 cluster=home: left out: its tier is not the one chosen",
		"datacenter=dc3 cluster=home: left out: it is elsewhere",
		"skipped: the address 'no address!'",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %s in\n%s", want, text)
		}
	}
	if strings.Contains(text, "secret") {
		t.Errorf("a tag shows in\n%s", text)
	}

	h.put(0, service("big", many(3000, ipv4)...))
	if reply := h.ask("_why.big.service.nomad", dns.TypeTXT); reply.Truncated || !strings.Contains(summary(reply), "and 2900 more") {
		t.Errorf("TC %t, %d records", reply.Truncated, len(reply.Answer))
	}
}

func TestStatusHasALineForEachCluster(t *testing.T) {
	h := newHarness(t, "nomad", "explain", "cluster eu {\n}")
	h.put(0, service("web", at("10.0.0.1", 80)))
	h.setStatus(1, registry.Status{LastError: "denied"})
	h.expect(`_status.nomad TXT => "cluster=eu state=loading index=0 age=0s services=0 last_error=denied", ` +
		`"cluster=home state=current index=7 age=0s services=1 last_error=none", "version=dev"`)
}

func TestExplainWorksWithoutData(t *testing.T) {
	h := newHarness(t, "nomad", "explain")
	h.setStatus(0, registry.Status{Problem: "Nomad is unreachable", LastError: "refused"})
	h.expect(
		`_status.nomad TXT => "cluster=home state=loading index=0 age=0s services=0 last_error=refused", "version=dev"`,
		`_why.a.b.c.nomad TXT => "read as no known form", "result=SERVFAIL (nothing loaded yet: Nomad is unreachable)"`,
		"_status.nomad A => NODATA",
	)
}

func TestWhyDoesNotGuessWhatOthersAnswer(t *testing.T) {
	h := newHarness(t, "nomad", "explain", "consul_zone consul", "fallthrough consul")
	h.put(0, service("moved", at("old.service.consul", 80)))
	if text := summary(h.ask("_why.moved.service.nomad", dns.TypeTXT)); !strings.Contains(text, "answered elsewhere: old.service.consul.") {
		t.Error(text)
	}
	h.expect(
		`_why.old.service.consul TXT => "read as service=old namespace=default", "result=NXDOMAIN here, so the query falls through"`,
		`_why.old.service.nomad TXT => "read as service=old namespace=default", "result=NXDOMAIN"`,
	)
}

func TestWhyPointsOutNearMisses(t *testing.T) {
	h := newHarness(t, "nomad", "explain")
	h.put(0, service("shop/cart", at("10.0.0.1", 80)), service("db", at("10.0.0.2", 80, "primary")))
	for name, want := range map[string]string{
		"cart.service.nomad":       "cart exists in the namespace shop",
		"crat.service.shop.nomad":  "a service with a close spelling exists: cart",
		"carts.service.shop.nomad": "a service with a close spelling exists: cart",
		"cart.service.shp.nomad":   "a namespace with a close spelling exists: shop",
		"cart.service.blog.nomad":  "no service is registered in the namespace blog",
		"primary.db.service.nomad": "db is a service, but was read as the namespace",
	} {
		if text := summary(h.ask("_why."+name, dns.TypeTXT)); !strings.Contains(text, want) {
			t.Errorf("%s: no %q in %s", name, want, text)
		}
	}
	h.expect(`_why.mail.service.shop.nomad TXT => "read as service=mail namespace=shop", "result=NXDOMAIN"`)
}

func TestWhyBlamesTheOptionThatHidesAService(t *testing.T) {
	const none = "no service is registered"
	for _, row := range []struct{ option, name, want, not string }{
		{"namespaces default", "cart.service.shop.nomad", "the option namespaces leaves out shop", none},
		{"namespaces default", "cart.service.nomad", none, "leaves out"},
		{"namespaces Shop", "cart.service.shop.nomad", none, "leaves out"},
		{"namespaces default\ncluster eu {\n}", "cart.service.shop.eu.nomad", "the option namespaces leaves out shop", none},
		{"namespaces default\ncluster eu {\nnamespaces *\n}", "cart.service.shop.eu.nomad", none, "leaves out"},
		{"namespaces default\nconsul_zone consul *", "cart.service.consul", "NXDOMAIN", "leaves out"},
		{`filter "Port == 80"`, "cart.service.shop.nomad", "the option filter may leave it out", none},
	} {
		text := summary(newHarness(t, "nomad", "explain", row.option).ask("_why."+row.name, dns.TypeTXT))
		if !strings.Contains(text, row.want) || strings.Contains(text, row.not) {
			t.Errorf("%s with %q: want %q and not %q in %s", row.name, row.option, row.want, row.not, text)
		}
	}
}

func TestATaskMayAskAboutItsOwnNamespaceByTheNameThatItUses(t *testing.T) {
	h, _ := shortHarness(t, "short_names", "explain 127.0.0.1")
	h.Status.ShortNames = true
	for _, row := range []struct{ client, name, want string }{
		{"shop", "_why.db", "address=10.0.1.1 "},
		{"billing", "_WHY.DB", "address=10.0.1.2 "},
		{"shop", "_why.db.service.shop.nomad", "address=10.0.1.1 "},
		{"shop", "_why.ledger", `"read as service=ledger namespace=shop", "result=NXDOMAIN here, so the query falls through"`},
		{"shop", "_why.db.service.billing.nomad", "REFUSED"},
		{"shop", "_status.nomad", "REFUSED"},
		{"SHOP", "_why.db", "REFUSED"},
		{"new", "_why.db", "REFUSED"},
		{"container", "_why.db", "REFUSED"},
		{"node", "_why.db", "REFUSED"},
		{"laptop", "_why.db.service.shop.nomad", "REFUSED"},
		{"shop", "_why.example.test", "192.0.2.80"},
	} {
		got := summary(h.askFrom(clientAddresses[row.client], row.name, dns.TypeTXT))
		if !strings.Contains(got, row.want) || row.client == "shop" && strings.Contains(got, "billing") {
			t.Errorf("%s asks %s: got %s, want %s", row.client, row.name, got, row.want)
		}
	}
}
