package nomad

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// discard is a client that costs nothing.
type discard struct{ test.ResponseWriter }

var someClient = &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 5353}

func (*discard) WriteMsg(*dns.Msg) error { return nil }
func (*discard) RemoteAddr() net.Addr    { return someClient }

// queryKinds have their allocations as the ceiling: the message and its question, the
// records, the slices that hold them, and for SRV the targets' text.
var queryKinds = []struct {
	name, qname string
	qtype       uint16
	allocations float64
}{
	{"A", "svc-7.service.default.nomad", dns.TypeA, 4},
	{"SRV", "svc-7.service.default.nomad", dns.TypeSRV, 7},
	{"NXDOMAIN", "nope.service.default.nomad", dns.TypeA, 4},
	{"tag", "blue.svc-7.service.default.nomad", dns.TypeA, 4},
	{"datacenter", "svc-7.service.default.dc1.nomad", dns.TypeA, 4},
	{"locality", "svc-7.service.default.near.nomad", dns.TypeA, 4},
	{"job", "shop.job.default.nomad", dns.TypeA, 4},
	{"merged_tier", "large.service.default.both.nomad", dns.TypeA, 4},
	{"A_of_1000", "large.service.default.nomad", dns.TypeA, 4},
	{"tag_of_1000", "blue.large.service.default.nomad", dns.TypeA, 4},
}

func filledHarness(t testing.TB, services int) *harness {
	h := newHarness(t, "nomad", "locality near node=elsewhere dc1 home", "locality both dc1:2,node=n1")
	all := []registry.Service{service("large", append(many(500, ipv4, "blue"), many(500, func(i int) string { return ipv4(500 + i) })...)...)}
	for s := range services {
		all = append(all, service(fmt.Sprint("svc-", s), many(3, func(i int) string { return ipv4(3*s + i) }, "blue")...))
	}
	h.put(0, all...)
	return h
}

func TestQueriesAllocateOnlyTheirReply(t *testing.T) {
	h, w := filledHarness(t, 10), &discard{}
	for _, kind := range queryKinds {
		query := question(kind.qname, kind.qtype, 0)
		if got := testing.AllocsPerRun(20, func() { _, _ = h.ServeDNS(context.Background(), w, query) }); got > kind.allocations {
			t.Errorf("%s: %.0f allocations, want at most %.0f", kind.name, got, kind.allocations)
		}
	}
}

func BenchmarkServeDNS(b *testing.B) {
	h, w := filledHarness(b, 1000), &discard{}
	for _, kind := range queryKinds {
		b.Run(kind.name, func(b *testing.B) {
			query := question(kind.qname, kind.qtype, 0)
			b.ReportAllocs()
			for b.Loop() {
				_, _ = h.ServeDNS(context.Background(), w, query)
			}
		})
	}
}

// BenchmarkMergedNamespaces asks for a service that two namespaces have, among more and more that do not.
func BenchmarkMergedNamespaces(b *testing.B) {
	for _, namespaces := range []int{10, 10_000} {
		h, w := newHarness(b, "nomad", "consul_zone consul *"), &discard{}
		all := []registry.Service{service("web", at("10.0.0.1", 80)), service("shop/web", at("10.0.0.2", 80))}
		for i := range namespaces {
			all = append(all, service(fmt.Sprintf("tenant-%d/svc-%[1]d", i), at(ipv4(i+3), 80)))
		}
		h.put(0, all...)
		for _, name := range []string{"web", "svc-7", "nope"} {
			b.Run(fmt.Sprintf("%s/among_%d", name, namespaces), func(b *testing.B) {
				query := question(name+".service.consul", dns.TypeA, 0)
				b.ReportAllocs()
				for b.Loop() {
					_, _ = h.ServeDNS(context.Background(), w, query)
				}
			})
		}
	}
}

// withFrames calls serve below so many frames of 256 bytes.
//
//go:noinline
func withFrames(frames int, serve func()) byte {
	var padding [200]byte
	if frames == 0 {
		serve()
		return 0
	}
	padding[frames] = withFrames(frames-1, serve)
	return padding[frames/2]
}

// BenchmarkServeDNSOnNewStack runs each query on a goroutine of its own, as CoreDNS does,
// below more and more bytes of frames. The time steps up where the stack has to grow once
// more, and a change that deepens the query path moves that step to fewer bytes.
func BenchmarkServeDNSOnNewStack(b *testing.B) {
	h, w := filledHarness(b, 1000), &discard{}
	query, done := question("svc-7.service.default.nomad", dns.TypeSRV, 0), make(chan struct{})
	for frames := 2; frames <= 12; frames++ {
		b.Run(fmt.Sprint("below_", 256*frames), func(b *testing.B) {
			for b.Loop() {
				go withFrames(frames, func() {
					_, _ = h.ServeDNS(context.Background(), w, query)
					done <- struct{}{}
				})
				<-done
			}
		})
	}
}
