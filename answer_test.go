package nomad

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// maxDatagram is the most that UDP carries over IPv4.
const maxDatagram = 65507

func glueOf(reply *dns.Msg) int {
	if reply.IsEdns0() != nil {
		return len(reply.Extra) - 1
	}
	return len(reply.Extra)
}

func TestAnswersFillTheRoomAndNoMore(t *testing.T) {
	for _, count := range []int{1, 8, 9, 12, 13, 29, 30, 40, 180, 500, 1500, 4200} {
		for family, address := range map[uint16]func(int) string{dns.TypeA: ipv4, dns.TypeAAAA: ipv6} {
			h := newHarness(t, "nomad")
			h.put(0, service("web", many(count, address)...))
			// A stale answer's extended error must cost no record its place.
			h.setStatus(0, registry.Status{Loaded: true, StaleSince: time.Now()})
			for _, size := range []uint16{0, 512, 513, 600, 1232, 4096, 30000, 65535} {
				for _, qtype := range []uint16{family, dns.TypeSRV} {
					checkFit(t, h, count, qtype, size)
				}
			}
		}
	}
}

func checkFit(t *testing.T, h *harness, count int, qtype, size uint16) {
	w, limit := &wire{}, min(max(int(size), dns.MinMsgSize), maxDatagram)
	reply := h.exchange(question("Web.service.default.nomad", qtype, size), w)
	label := fmt.Sprintf("%d instances, %s, %d bytes", count, dns.Type(qtype), size)
	if w.size > limit || reply.Truncated != (len(reply.Answer) < count) || len(reply.Ns) != 0 {
		t.Errorf("%s: %d bytes, %d answers, TC %t, authority %v", label, w.size, len(reply.Answer), reply.Truncated, reply.Ns)
	}
	if opt := reply.IsEdns0(); opt != nil {
		opt.Option = nil
	}
	reply.Compress = true
	spare := limit - reply.Len()
	// SRV targets differ in length by a few bytes.
	const slack = 3
	if next := dns.Len(reply.Answer[0]) - len(reply.Answer[0].Header().Name) + 1; reply.Truncated && spare >= next+slack {
		t.Errorf("%s: %d bytes to spare, and a record takes %d", label, spare, next)
	}
	glue := glueOf(reply)
	if qtype == dns.TypeSRV && (glue != 0 && glue != count || glue == 0 && count < 200 && !reply.Truncated && spare >= count*28) {
		t.Errorf("%s: %d glue records with %d bytes to spare", label, glue, spare)
	}
}

func TestOptionsOfAQueryDoNotCrowdOutTheRecords(t *testing.T) {
	h := newHarness(t, "nomad")
	h.put(0, service("web", many(100, ipv4)...))
	for _, padding := range []int{0, 100, 124, 125, 440, 468, 600, 4000} {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeSRV} {
			query, w := question("web.service.nomad", qtype, 512), &wire{}
			query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, padding)}}
			if reply := h.exchange(query, w); w.size > 512 || len(reply.Answer) < 6 || !reply.Truncated {
				t.Errorf("%s with %d bytes of padding: %d bytes, %d answers, TC %t", dns.Type(qtype), padding, w.size, len(reply.Answer), reply.Truncated)
			}
		}
	}
}

func TestTruncatedSRVSubsetIsSteady(t *testing.T) {
	h := newHarness(t, "nomad")
	instances := many(180, ipv4)
	h.put(0, service("web", instances...))
	ask := func() *dns.Msg { return h.exchange(question("web.service.nomad", dns.TypeSRV, 1232), &wire{}) }
	first, leaders := ask(), map[string]bool{}
	for range 50 {
		reply := ask()
		if leaders[reply.Answer[0].String()] = true; summary(reply) != summary(first) {
			t.Fatalf("the subset changed:\n%s\n%s", summary(first), summary(reply))
		}
	}
	if len(leaders) < 2 {
		t.Error("the order never varied")
	}
	if whole := h.exchange(question("web.service.nomad", dns.TypeSRV, 0), &wire{ResponseWriter: test.ResponseWriter{TCP: true}}); len(whole.Answer) != 180 {
		t.Errorf("%d answers over TCP", len(whole.Answer))
	}
}

func TestTruncationKeepsTheLowestPriority(t *testing.T) {
	h := newHarness(t, "nomad")
	h.put(0, service("web", append(many(100, ipv4, "dns.priority=9"), at("10.9.9.9", 80))...))
	for _, rr := range h.exchange(question("web.service.nomad", dns.TypeSRV, 0), &wire{}).Answer {
		if rr.(*dns.SRV).Priority == 1 {
			return
		}
	}
	t.Error("the only primary instance was cut off")
}

func TestMaxAddressesRotatesWithoutTC(t *testing.T) {
	h := newHarness(t, "nomad", "max_addresses 2")
	h.put(0, service("web", many(5, ipv4)...))
	seen := map[string]bool{}
	for range 500 {
		reply := h.ask("web.service.nomad", dns.TypeA)
		if seen[reply.Answer[0].String()] = true; len(reply.Answer) != 2 || reply.Truncated {
			t.Fatal(reply)
		}
	}
	if srv := h.ask("web.service.nomad", dns.TypeSRV); len(seen) != 5 || len(srv.Answer) != 5 {
		t.Errorf("%d addresses led, %d SRV records", len(seen), len(srv.Answer))
	}
}

func TestTagsTuneRecords(t *testing.T) {
	h := newHarness(t, "nomad", "ttl 20")
	h.put(0,
		service("web", at("10.0.0.1", 80), at("10.0.0.2", 80, "dns.weight=3", "DNS.Priority = 7")),
		service("bad", at("10.0.0.3", 80, "dns.weight=0", "dns.weight=256", "dns.priority=-1", "dns.ttl=3601", "dns.health=no", "dns.other=1")),
		service("short", at("10.0.0.4", 80, "dns.ttl=2"), at("10.0.0.5", 80, "dns.ttl=60", "slow")),
		service("partly", at("10.0.0.6", 80, "dns.ttl=60"), at("10.0.0.7", 80)),
	)
	h.expect(
		"web.service.nomad SRV => 1 256 80 10-0-0-1-80.addr.nomad., 7 768 80 10-0-0-2-80.addr.nomad.",
		"bad.service.nomad SRV => 1 1 80 10-0-0-3-80.addr.nomad.",
	)
	if bad := h.stores[0].Snapshot().Counts.BadTags; bad != 5 {
		t.Errorf("%d bad tags, want 5", bad)
	}
	for name, want := range map[string]uint32{"bad": 20, "short": 2, "slow.short": 60, "partly": 20} {
		if got := h.ask(name+".service.default.nomad", dns.TypeA).Answer[0].Header().Ttl; got != want {
			t.Errorf("%s: TTL %d, want %d", name, got, want)
		}
	}

	const draws = 4000
	heavyFirst := 0
	for range draws {
		if h.ask("web.service.nomad", dns.TypeA).Answer[0].(*dns.A).A.String() == "10.0.0.2" {
			heavyFirst++
		}
	}
	// Seven standard deviations.
	if share := float64(heavyFirst) / draws; math.Abs(share-0.75) > 0.05 {
		t.Errorf("the address of weight 3 led %.2f of the answers, want 0.75", share)
	}
}
