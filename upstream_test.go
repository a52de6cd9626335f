package nomad

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

// withSlowTargets returns the context of a query to a server whose other plugin
// answers every name with 192.0.2.1, but only once proceed is closed.
func withSlowTargets(t *testing.T, proceed <-chan struct{}) context.Context {
	t.Helper()
	slow := plugin.HandlerFunc(func(_ context.Context, w dns.ResponseWriter, query *dns.Msg) (int, error) {
		<-proceed
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{test.A(query.Question[0].Name + " 5 A 192.0.2.1")}
		return dns.RcodeSuccess, w.WriteMsg(reply)
	})
	block := &dnsserver.Config{Zone: "."}
	block.AddPlugin(func(plugin.Handler) plugin.Handler { return slow })
	server, err := dnsserver.NewServer("dns://127.0.0.1:0", []*dnsserver.Config{block})
	if err != nil {
		t.Fatal(err)
	}
	return context.WithValue(t.Context(), dnsserver.Key{}, server)
}

func TestOnlySoManyQueriesWaitForCNAMEs(t *testing.T) {
	const queries = 1500
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, "", "locality near dc1 {service}.example.org.")
		h.put(0, service("web", at("10.0.0.1", 80)))
		// Each round also shows that the one before has given up its places.
		for _, round := range []struct{ targets, wait int }{{1, 200}, {queries, 1000}, {1, 200}} {
			proceed, rcodes := make(chan struct{}), make(chan int, queries)
			ctx := withSlowTargets(t, proceed)
			for i := range queries {
				go func() {
					var client wire
					name := fmt.Sprintf("absent-%d.service.default.near.nomad", i%round.targets)
					if _, err := h.ServeDNS(ctx, &client, question(name, dns.TypeA, 0)); err != nil {
						t.Error(err)
					}
					rcodes <- client.replies[0].Rcode
				}()
			}
			expectReplies := func(when string, rcode, count int) {
				synctest.Wait()
				got := map[int]int{}
				for len(rcodes) > 0 {
					got[<-rcodes]++
				}
				if want := map[int]int{rcode: count}; !maps.Equal(got, want) {
					t.Errorf("with %d targets, the rcodes %s are %v, want %v", round.targets, when, got, want)
				}
			}
			expectReplies("at once", dns.RcodeServerFailure, queries-round.wait)
			h.expect("web.service.default.near.nomad A => 10.0.0.1")
			close(proceed)
			expectReplies("afterwards", dns.RcodeSuccess, round.wait)
		}
		if left := len(h.waiting.byTarget); left > 0 {
			t.Errorf("%d targets are still remembered", left)
		}
	})
}
