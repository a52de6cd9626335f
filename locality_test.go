package nomad

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestLocalityMovesTierByTier(t *testing.T) {
	h := newHarness(t, "nomad", "cluster eu {\n}", "locality near node=N1 dc1 home eu {service}.{namespace}.example.org.")
	local, sameDC, otherDC := at("10.0.0.1", 80), in("dc1", at("2001:db8::2", 80)), in("dc2", at("10.0.0.3", 80, "blue"))
	h.put(1, service("web", at("10.1.0.1", 80)))

	h.put(0, service("web", local, sameDC, otherDC))
	h.expect(
		"web.service.default.near.nomad A => 10.0.0.1",
		"web.service.default.near.nomad AAAA => NODATA",
		"blue.web.service.default.near.nomad A => 10.0.0.3",
		"web.service.default.*.nomad A => 10.0.0.1, 10.0.0.3, 10.1.0.1",
	)
	local.Tags = []string{failingTag}
	h.put(0, service("web", local, sameDC, otherDC))
	h.expect("web.service.default.near.nomad A => NODATA", "web.service.default.near.nomad AAAA => 2001:db8::2")
	h.put(0, service("web", local))
	h.expect("web.service.default.near.nomad A => 10.1.0.1")
	h.put(1, service("web"))
	h.expect(
		"web.service.default.near.nomad CNAME => web.default.example.org.",
		"_web._tcp.service.prod.near.nomad CNAME => web.prod.example.org.",
		"blue.web.service.default.near.nomad A => NXDOMAIN",
		"shop.job.default.near.nomad A => NXDOMAIN",
		"near.nomad A => NODATA",
		"any.near.nomad A => NODATA",
		"service.any.near.nomad A => NODATA",
		"_tcp.service.any.near.nomad A => NODATA",
		"job.any.near.nomad A => NXDOMAIN",
	)
}

func TestADoubtMovesOnToTheNextTierAndEmptiesNoName(t *testing.T) {
	h := newHarness(t, "nomad", "cluster eu {\n}", "locality near dc2 dc1 eu", "locality narrow dc2 dc3")
	sound, doubted := in("dc1", at("10.0.0.1", 80)), in("dc2", at("10.0.0.2", 80, doubtedTag))
	h.put(1, service("web", at("10.1.0.1", 80)))
	h.put(0, service("web", sound, doubted))
	h.expect(
		"web.service.default.near.nomad A => 10.0.0.1",
		"web.service.default.dc2.nomad A => 10.0.0.2",
		"web.service.default.narrow.nomad A => 10.0.0.2",
	)
	h.put(0, service("web", doubted))
	h.expect(
		"web.service.nomad A => 10.0.0.2",
		"web.service.default.near.nomad A => 10.1.0.1",
		"web.service.default.*.nomad A => 10.1.0.1",
	)
	h.put(1, service("web"))
	h.expect("web.service.default.near.nomad A => 10.0.0.2", "web.service.default.*.nomad A => 10.0.0.2")
}

func TestClusterOutOfContactIsDemotedThenDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "nomad", "cluster eu {\nmax_stale 5m\n}", "cluster us {\n}", "locality far eu us", "locality near home us")
		for cluster, address := range []string{"10.0.0.1", "10.1.0.1", "10.2.0.1"} {
			h.put(cluster, service("web", at(address, 80)))
		}
		h.put(1, service("only", at("10.1.0.2", 80)))
		h.setStatus(0, registry.Status{Loaded: true, StaleSince: time.Now()})
		h.setStatus(1, registry.Status{Loaded: true, StaleSince: time.Now()})

		time.Sleep(28 * time.Second)
		h.expect("web.service.default.far.nomad A => 10.1.0.1 !Stale Answer")
		time.Sleep(time.Second)
		h.expect(
			"web.service.default.far.nomad A => 10.2.0.1",
			"only.service.default.far.nomad A => 10.1.0.2 !Stale Answer",
			"web.service.default.eu.nomad A => 10.1.0.1 !Stale Answer",
			"web.service.default.near.nomad A => 10.0.0.1 !Stale Answer",
			"web.service.default.*.nomad A => 10.0.0.1, 10.1.0.1, 10.2.0.1 !Stale Answer",
		)
		time.Sleep(5 * time.Minute)
		h.expect(
			"web.service.default.far.nomad A => 10.2.0.1",
			"only.service.default.far.nomad A => SERVFAIL !No Reachable Authority",
			"default.eu.nomad A => SERVFAIL !No Reachable Authority",
			"only.service.default.us.nomad A => NXDOMAIN",
		)
		h.setStatus(1, loaded)
		h.expect("web.service.default.far.nomad A => 10.1.0.1")
	})
}

func TestSharesSplitATierWhateverItsSizes(t *testing.T) {
	h := newHarness(t, "nomad", "cluster eu {\n}", "locality world home:3,eu:1", "locality even home,eu", "default_locality world")
	h.put(0, service("web", at("10.0.0.1", 1), at("10.0.0.2", 1)), service("alone", at("10.0.0.3", 1)))
	h.put(1, service("web", at("10.1.0.1", 1)))
	h.expect(
		"web.service.nomad SRV => 1 512 1 10-1-0-1-1.addr.nomad., 1 768 1 10-0-0-1-1.addr.nomad., 1 768 1 10-0-0-2-1.addr.nomad.",
		"web.service.default.even.nomad SRV => 1 1 1 10-0-0-1-1.addr.nomad., 1 1 1 10-0-0-2-1.addr.nomad., 1 1 1 10-1-0-1-1.addr.nomad.",
		"web.service.default.home.nomad A => 10.0.0.1, 10.0.0.2",
		"alone.service.nomad SRV => 1 1 1 10-0-0-3-1.addr.nomad.",
	)
}

func TestHostnameWithoutAddressDoesNotBlockFailover(t *testing.T) {
	h := newHarness(t, "nomad", "locality near dc1 dc2")
	h.hosts["gone.example.test."] = hostnames.Result{State: hostnames.Resolved}
	h.put(0, service("db", at("gone.example.test", 1), in("dc2", at("10.0.0.2", 1))), service("only", at("gone.example.test", 1)))
	h.expect(
		"db.service.default.near.nomad A => 10.0.0.2",
		"db.service.default.near.nomad SRV => 1 1 1 10-0-0-2-1.addr.nomad.",
		"only.service.default.near.nomad SRV => 1 1 1 gone.example.test.",
	)
}

func TestMergedTierFollowsEachOfItsParts(t *testing.T) {
	h := newHarness(t, "nomad", "cluster eu {\n}", "locality both home,eu/dc1")
	h.put(0, service("web", many(20, ipv4)...))
	for _, address := range []string{"10.1.0.1", "10.1.0.2"} {
		h.put(1, service("web", at(address, 1), in("dc2", at("10.1.0.9", 1))))
		for range 2 {
			if reply := h.ask("web.service.default.both.nomad", dns.TypeA); len(reply.Answer) != 21 || !strings.Contains(summary(reply), address) {
				t.Errorf("want 21 addresses with %s, got %s", address, summary(reply))
			}
		}
	}
}
