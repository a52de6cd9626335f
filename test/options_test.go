package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// upstreamAnswer is what the resolver of forwardingCorefile says to every A query.
const upstreamAnswer = "192.0.2.1"

// forwardingCorefile is rig.Corefile with forward written above nomad, and
// starts the resolver that it forwards to.
func forwardingCorefile(t *testing.T, options ...string) string {
	t.Helper()
	upstream := rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: `.:{{.Port}} {
		bind 127.0.0.1
		template IN A {
			answer "{{"{{ .Name }}"}} 60 IN A ` + upstreamAnswer + `"
		}
	}`})
	return strings.Replace(rig.Corefile(options...), "nomad {", "forward . "+upstream.Addr+"\nnomad {", 1)
}

func TestCoreOptions(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{Region: "north"})
	nomad.Run(t,
		rig.Job{ID: "web", Services: append(rig.Instances("ten", 10), rig.Service{Name: "web", Address: "10.0.0.1", Port: 80})},
		rig.Job{ID: "web", Namespace: "shop", Services: []rig.Service{{Name: "web", Address: "10.0.0.2", Port: 80}}},
		rig.Job{ID: "web", Namespace: "blog", Services: []rig.Service{{Name: "web", Address: "10.0.0.3", Port: 80}}},
	)

	t.Run("none but the environment", func(t *testing.T) {
		server := rig.StartCoreDNS(t, rig.CoreDNSOptions{
			Corefile: ".:{{.Port}} {\nbind 127.0.0.1\nnomad\n}",
			Env:      []string{"NOMAD_ADDR=" + nomad.URL(), "NOMAD_NAMESPACE=shop"},
		})
		server.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
		server.Expect(t, "web.service.blog.nomad", dns.TypeA, "10.0.0.3")
	})

	t.Run("startup_timeout holds the port back until there is data", func(t *testing.T) {
		server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: rig.Corefile("startup_timeout 10m")})
		server.Expect(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
	})

	t.Run("region", func(t *testing.T) {
		rig.Serve(t, nomad, "region north").Expect(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
		expectFailureLogged(t, nomad, "region south", "No path to region")
	})

	t.Run("namespaces", func(t *testing.T) {
		expectLookups(t, rig.Serve(t, nomad, "namespaces shop default absent").DNS, []lookupRow{
			{"listed", "A web.service.shop.nomad", "10.0.0.2"},
			{"also listed", "A web.service.nomad", "10.0.0.1"},
			{"listed but not in Nomad", "A web.service.absent.nomad", rig.NXDomain},
			{"not listed", "A web.service.blog.nomad", rig.NXDomain},
			{"ancestor of one not listed", "A blog.nomad", rig.NXDomain},
			{"instance of one not listed", "A 10-0-0-3-80.addr.nomad", rig.NXDomain},
		})
	})

	t.Run("default_namespace", func(t *testing.T) {
		expectLookups(t, rig.Serve(t, nomad, "default_namespace shop").DNS, []lookupRow{
			{"short form", "A web.service.nomad", "10.0.0.2"},
			{"RFC 2782", "SRV _web._tcp.service.nomad", "1 1 80 10-0-0-2-80.addr.nomad."},
			{"default is still a name", "A web.service.default.nomad", "10.0.0.1"},
			{"no second try in default", "A ten.service.nomad", rig.NXDomain},
		})
	})

	t.Run("max_addresses", func(t *testing.T) {
		server := rig.Serve(t, nomad, "max_addresses 3")
		seen := map[string]bool{}
		for range 200 {
			reply := server.Query(t, "ten.service.nomad", dns.TypeA)
			addresses := slices.Compact(rig.Outcome(reply))
			if len(reply.Answer) != 3 || len(addresses) != 3 || reply.Truncated {
				t.Fatalf("want three addresses and no TC:\n%v", reply)
			}
			for _, address := range addresses {
				seen[address] = true
			}
		}
		if len(seen) != 10 {
			t.Errorf("only these instances get traffic: %v", seen)
		}
		if reply := server.Query(t, "ten.service.nomad", dns.TypeSRV); len(reply.Answer) != 10 {
			t.Errorf("want SRV unlimited:\n%v", reply)
		}
	})

	t.Run("ttl", func(t *testing.T) { testTTLOptions(t, nomad) })
	t.Run("forward in the same block", func(t *testing.T) { testForwardAndFallthrough(t, nomad) })
	t.Run("filter", func(t *testing.T) { testFilter(t, nomad) })
	t.Run("cache in the same block", func(t *testing.T) { testCacheIsBypassed(t, nomad) })
	t.Run("metrics of the stock plugin", func(t *testing.T) { testStockMetrics(t, nomad) })
}

// expectFailureLogged starts CoreDNS with an option that Nomad rejects.
func expectFailureLogged(t *testing.T, nomad *rig.Nomad, option, nomadSays string) {
	t.Helper()
	server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: rig.Corefile(option, "startup_timeout 100ms")})
	server.WaitForLog(t, nomadSays)
	server.Expect(t, "web.service.default.nomad", dns.TypeA, rig.ServFail)
	if server.Ready() == nil {
		t.Error("CoreDNS says that it is ready")
	}
}

func testTTLOptions(t *testing.T, nomad *rig.Nomad) {
	for _, tt := range []struct {
		name, options, ttl string
		negative           uint32
	}{
		{"seconds", "ttl 30", "30", 5},
		{"durations", "ttl 1m\nnegative_ttl 20s", "60", 20},
		{"a low ttl lowers negative_ttl", "ttl 0", "0", 0},
	} {
		t.Run(tt.name, func(t *testing.T) {
			server := rig.Serve(t, nomad, tt.options)
			reply := server.Query(t, "web.service.nomad", dns.TypeSRV)
			rig.Must(t, rig.CompareRecords(reply.Answer, "web.service.nomad. "+tt.ttl+" SRV 1 1 80 10-0-0-1-80.addr.nomad."))
			rig.Must(t, rig.CompareRecords(reply.Extra, "10-0-0-1-80.addr.nomad. "+tt.ttl+" A 10.0.0.1"))
			expectSOAOnly(t, server.Query(t, "nope.service.nomad", dns.TypeA), "nomad.", tt.negative)
		})
	}
}

func testForwardAndFallthrough(t *testing.T, nomad *rig.Nomad) {
	for _, tt := range []struct{ name, option, inDefault, inShop string }{
		{"no fallthrough", "", rig.NXDomain, rig.NXDomain},
		{"fallthrough", "fallthrough", upstreamAnswer, upstreamAnswer},
		{"fallthrough in one zone", "fallthrough shop.nomad", rig.NXDomain, upstreamAnswer},
	} {
		t.Run(tt.name, func(t *testing.T) {
			server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: forwardingCorefile(t, tt.option)})
			server.WaitForReady(t)
			expectLookups(t, server.DNS, []lookupRow{
				{"our name", "A web.service.default.nomad", "10.0.0.1"},
				{"our ancestor", "A shop.nomad", rig.NoData},
				{"outside name", "A example.test", upstreamAnswer},
				{"outside name that ends like the zone", "A web.service.xnomad", upstreamAnswer},
				{"missing in default", "A nope.service.default.nomad", tt.inDefault},
				{"missing in shop", "A nope.service.shop.nomad", tt.inShop},
			})
			expectQuietLog(t, server)
		})
	}
}

func testFilter(t *testing.T, nomad *rig.Nomad) {
	t.Run("follows tags that change in place", func(t *testing.T) {
		job := rig.Job{ID: "api", Services: []rig.Service{
			{Name: "api", Address: "10.0.1.1", Port: 80, Tags: []string{"live"}},
			{Name: "api", Address: "10.0.1.2", Port: 81, Tags: []string{"candidate"}},
			{Name: "trial", Address: "10.0.1.3", Port: 80, Tags: []string{"candidate"}},
		}}
		nomad.Run(t, job)
		server := rig.Serve(t, nomad, `filter "\"candidate\" not in Tags"`)
		server.Expect(t, "api.service.nomad", dns.TypeA, "10.0.1.1")
		server.Expect(t, "candidate.api.service.default.nomad", dns.TypeA, rig.NXDomain)
		server.Expect(t, "trial.service.nomad", dns.TypeA, rig.NXDomain)
		server.Expect(t, "web.service.nomad", dns.TypeA, "10.0.0.1") // it has no tags at all

		job.Services[1].Tags = []string{"live"}
		nomad.Run(t, job)
		server.Await(t, "api.service.nomad", dns.TypeA, "10.0.1.1", "10.0.1.2")
		job.Services[0].Tags = []string{"candidate"}
		nomad.Run(t, job)
		server.Await(t, "api.service.nomad", dns.TypeA, "10.0.1.2")
	})
	t.Run("malformed", func(t *testing.T) {
		expectFailureLogged(t, nomad, `filter "Tags has =="`, "failed to read filter expression")
	})
	t.Run("a rejected one gives way to the last good Corefile", func(t *testing.T) {
		server := rig.NewCoreDNS(t, rig.CoreDNSOptions{
			Nomad: nomad, Corefile: rig.Corefile(`filter "Colour == blue"`, "startup_timeout 100ms"), Env: []string{"COREDNS_LAST_GOOD=good"},
		})
		wrong, err := os.ReadFile(filepath.Join(server.Dir, "Corefile"))
		rig.Must(t, err)
		rig.WriteFile(t, server.Dir, "good", strings.Replace(string(wrong), `filter "Colour == blue"`, "", 1))
		server.Start(t)
		server.WaitForLog(t, "Cannot serve", "Nomad rejects the filter")
		server.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
	})
	t.Run("unknown field", func(t *testing.T) {
		expectFailureLogged(t, nomad, `filter "Colour == blue"`, "find key")
	})
}

func testCacheIsBypassed(t *testing.T, nomad *rig.Nomad) {
	// The TTLs are long, so that a cached reply would outlast the wait for the new one.
	corefile := strings.Replace(rig.Corefile("ttl 3600", "negative_ttl 3600"), "nomad {", "cache 3600\nnomad {", 1)
	server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: corefile})
	server.WaitForReady(t)
	server.Expect(t, "late.service.nomad", dns.TypeA, rig.NXDomain)

	job := rig.Job{ID: "late", Services: []rig.Service{{Name: "late", Address: "10.0.2.1", Port: 80}}}
	nomad.Run(t, job)
	server.Await(t, "late.service.nomad", dns.TypeA, "10.0.2.1")
	nomad.StopJob(t, job)
	server.Await(t, "late.service.nomad", dns.TypeA, rig.NXDomain)
}

const (
	stockSuccesses = "coredns_nomad_success_requests_total"
	stockFailures  = "coredns_nomad_failed_requests_total"
)

func testStockMetrics(t *testing.T, nomad *rig.Nomad) {
	server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: forwardingCorefile(t)})
	server.WaitForReady(t)
	for _, name := range []string{
		"web.service.nomad", "web.service.default.nomad", "web.service.shop.nomad", "web.service.SHOP.nomad", "web.shop.nomad",
		"nope.service.nomad", "nope.service.shop.nomad", "web.service.invented.nomad", "web.made-up.nomad",
		"example.test",
	} {
		server.Query(t, name, dns.TypeA)
	}
	server.Expect(t, "web.service.blog.nomad", dns.TypeAAAA, rig.NoData)

	for metric, want := range map[string]map[string]float64{
		stockSuccesses: {"default": 2, "shop": 3, "blog": 1, "": 0},
		stockFailures:  {"default": 1, "shop": 1, "blog": 0, "": 2},
	} {
		for namespace, count := range want {
			server.AwaitMetric(t, count, metric, "server=dns://"+server.Addr, "namespace="+namespace)
		}
		for _, series := range server.Scrape(t)[metric] {
			if _, known := want[series.Labels["namespace"]]; !known || len(series.Labels) != 2 {
				t.Errorf("%s has the labels %v", metric, series.Labels)
			}
		}
	}
}
