package e2e

import (
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// federation is the federated regions home and eu, which share their tokens, and
// the separate cluster us, which has its own.
type federation struct {
	home, eu, us       *rig.Nomad
	homeToken, usToken string
}

func startFederation(t rig.T) *federation {
	t.Helper()
	f := &federation{home: rig.StartNomad(t, rig.NomadOptions{ACL: true})}
	f.us = rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 1, ACL: true, ServerHCL: patientServers})
	f.eu = rig.StartNomad(t, rig.NomadOptions{
		Servers: 1, Clients: 1, Region: "europe", Datacenter: "ams", ACL: true, Authority: f.home, ServerHCL: patientServers,
	})
	f.home.SetPolicy(t, "dns", rig.ReadJobsEverywhere)
	f.us.SetPolicy(t, "dns", rig.ReadJobsEverywhere)
	// A global token is the only kind that another region accepts.
	f.homeToken, f.usToken = f.home.CreateGlobalToken(t, "dns").SecretID, f.us.CreateToken(t, "dns").SecretID
	return f
}

// options are the lines of a nomad block for all three, with more for the block of us.
func (f *federation) options(forUS ...string) string {
	if !strings.Contains(strings.Join(forUS, " "), "token") {
		forUS = append(forUS, "token "+f.usToken)
	}
	return fmt.Sprintf("token %s\ncluster eu {\nregion europe\n}\ncluster us {\n address %s\n%s\n}",
		f.homeToken, f.us.URL(), strings.Join(forUS, "\n"))
}

// serve starts a CoreDNS and waits until it follows all three.
func (f *federation) serve(t rig.T, options ...string) *rig.CoreDNS {
	t.Helper()
	server := rig.Serve(t, f.home, options...)
	for _, cluster := range []string{"home", "eu", "us"} {
		awaitClusterState(t, server, cluster, "current")
	}
	return server
}

func awaitClusterState(t rig.T, server *rig.CoreDNS, cluster, state string) {
	t.Helper()
	server.AwaitMetric(t, 1, "coredns_nomad_cluster_state", "cluster="+cluster, "state="+state)
}

func webAt(address string) rig.Job {
	return rig.Job{ID: "web", Services: []rig.Service{{Name: "web", Address: address, Port: 80}}}
}

func webIn(where string) string { return "web.service.default." + where + ".nomad" }

var webOfCluster = map[string]string{"home": "10.1.0.1", "eu": "10.2.0.1", "us": "10.3.0.1"}

// probeUntouched fails t whenever the server is unready, or one of these clusters'
// answers is lost, changed or stale.
func probeUntouched(t *testing.T, server *rig.CoreDNS, clusters ...string) *rig.Prober {
	t.Helper()
	return rig.Probe(t, func() error {
		for _, cluster := range clusters {
			reply, err := server.Lookup(webIn(cluster), dns.TypeA)
			if err != nil {
				return err
			}
			if got := strings.Join(rig.Outcome(reply), " "); got != webOfCluster[cluster] || rig.ExtendedError(reply) != nil {
				return fmt.Errorf("cluster %s gives %s, with the extended error %v", cluster, got, rig.ExtendedError(reply))
			}
		}
		return server.Ready()
	})
}

func expectStaleAnswer(t *testing.T, server *rig.CoreDNS, name string, want ...string) {
	t.Helper()
	server.Expect(t, name, dns.TypeA, want...)
	if reply := server.Query(t, name, dns.TypeA); !rig.IsStale(reply) {
		t.Errorf("want Stale Answer:\n%v", reply)
	}
}

func TestClustersOwnTheirRecords(t *testing.T) {
	t.Parallel()
	f := startFederation(t)
	f.home.Run(t, webAt(webOfCluster["home"]))
	f.eu.Run(t, webAt(webOfCluster["eu"]))
	f.us.Run(t, webAt(webOfCluster["us"]))

	t.Run("each has its names and its metrics", f.testNamesAndMetrics)
	t.Run("one with an address inherits no credentials", f.testNothingInherited)
	t.Run("a bad token", f.testBadToken)
	t.Run("a silent cluster does not delay start-up", f.testSilentAtStart)
	t.Run("a restored snapshot", f.testRestore)
	t.Run("an outage, max_stale and the state file", f.testOutage)
	t.Run("the loss of home", f.testHomeLost)
}

func (f *federation) testNamesAndMetrics(t *testing.T) {
	server := f.serve(t, f.options())
	expectLookups(t, server.DNS, []lookupRow{
		{"home by default", "A web.service.nomad", "10.1.0.1"},
		{"home by name", "A " + webIn("home"), "10.1.0.1"},
		{"another region", "A " + webIn("eu"), "10.2.0.1"},
		{"a separate cluster", "SRV _web._tcp.service.default.us.nomad", "1 1 80 10-3-0-1-80.addr.nomad."},
		{"its SRV target", "A 10-3-0-1-80.addr.nomad", "10.3.0.1"},
		{"its job", "A web.job.default.us.nomad", "10.3.0.1"},
		{"everywhere", "A " + webIn("*"), "10.1.0.1, 10.2.0.1, 10.3.0.1"},
		{"a datacenter is home's, though us has one of that name", "A " + webIn("dc1"), "10.1.0.1"},
		{"a datacenter that only another cluster has", "A " + webIn("ams"), rig.NXDomain},
		{"a region's own name", "A " + webIn("europe"), rig.NXDomain},
		{"a cluster as an ancestor", "A us.nomad", rig.NoData},
	})

	more := rig.Job{ID: "more", Services: rig.Instances("more", 2)}
	f.eu.Run(t, more)
	for cluster, want := range map[string]float64{"home": 1, "eu": 3, "us": 1} {
		server.AwaitMetric(t, want, "coredns_nomad_instances", "cluster="+cluster)
		if server.Metric(t, "coredns_nomad_api_requests_total", "cluster="+cluster, "result=ok") == 0 {
			t.Errorf("no request is counted for %s", cluster)
		}
	}
	server.Expect(t, "more.service.nomad", dns.TypeA, rig.NXDomain)
	f.eu.StopJob(t, more)
}

func (f *federation) testNothingInherited(t *testing.T) {
	// Home's token would work here, since the address leads to home itself.
	target, err := url.Parse(f.home.URL())
	rig.Must(t, err)
	var requests atomic.Int64
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		requests.Add(1)
		if sent := r.In.Header.Get("X-Nomad-Token") + r.In.Header.Get("Authorization") + r.In.URL.Query().Get("region"); sent != "" {
			t.Errorf("%s was sent with %q", r.In.URL.Path, sent)
		}
		r.SetURL(target)
	}})
	t.Cleanup(proxy.Close)

	for source, home := range map[string]struct{ option, variable string }{
		"token":       {"token " + f.homeToken, "NOMAD_HTTP_AUTH=user:password"},
		"token_file":  {"token_file " + rig.WriteFile(t, rig.Dir(t), "token", f.homeToken), "NOMAD_REGION=global"},
		"NOMAD_TOKEN": {"region global", "NOMAD_TOKEN=" + f.homeToken},
	} {
		t.Run(source, func(t *testing.T) {
			before := requests.Load()
			server := rig.StartCoreDNS(t, rig.CoreDNSOptions{
				Nomad: f.home, Env: []string{home.variable},
				Corefile: rig.Corefile(home.option, "cluster other {\n address "+proxy.URL+"\n}"),
			})
			server.Await(t, webIn("home"), dns.TypeA, "10.1.0.1")
			server.WaitForLog(t, "Cluster other: ", "To fix")
			server.Expect(t, webIn("other"), dns.TypeA, rig.ServFail)
			if requests.Load() == before {
				t.Error("the cluster's address was never asked")
			}
		})
	}
}

func (f *federation) testBadToken(t *testing.T) {
	dir := rig.Dir(t)
	server := rig.Serve(t, f.home, f.options("token_file "+rig.WriteFile(t, dir, "token", f.homeToken)))
	awaitClusterState(t, server, "eu", "current")
	probeUntouched(t, server, "home", "eu")
	server.WaitForLog(t, "Cluster us: ", "To fix")
	server.Expect(t, webIn("us"), dns.TypeA, rig.ServFail)
	server.Expect(t, webIn("*"), dns.TypeA, "10.1.0.1", "10.2.0.1")
	server.Expect(t, "absent.service.default.*.nomad", dns.TypeA, rig.ServFail)
	server.Expect(t, "absent.service.nomad", dns.TypeA, rig.NXDomain)

	token := f.us.CreateToken(t, "dns")
	rig.WriteFile(t, dir, "token", token.SecretID)
	server.Await(t, webIn("us"), dns.TypeA, "10.3.0.1")

	f.us.RevokeToken(t, token)
	f.us.Run(t, rig.Job{ID: "wake", Services: rig.Instances("wake", 1)}) // ends the blocking query
	awaitClusterState(t, server, "us", "stale")
	expectStaleAnswer(t, server, webIn("us"), "10.3.0.1")
	if log := server.Log(); strings.Contains(log, f.homeToken) || strings.Contains(log, token.SecretID) {
		t.Error("a token is in the log")
	}
}

func (f *federation) testSilentAtStart(t *testing.T) {
	f.us.Servers[0].Freeze(t)
	// A wait for us would outlast the test's patience.
	server := rig.Serve(t, f.home, f.options(), "startup_timeout 1h")
	awaitClusterState(t, server, "eu", "current")
	probeUntouched(t, server, "home", "eu").WaitForMore(t, 10)
	server.Expect(t, webIn("us"), dns.TypeA, rig.ServFail)

	f.us.Servers[0].Thaw(t)
	server.Await(t, webIn("us"), dns.TypeA, "10.3.0.1")
}

func (f *federation) testRestore(t *testing.T) {
	const name = "later.service.default.*.nomad"
	server := f.serve(t, f.options())
	probeUntouched(t, server, "home", "eu")
	snapshot := filepath.Join(rig.Dir(t), "snapshot")
	f.us.CLI(t, "operator", "snapshot", "save", snapshot)
	f.us.Run(t, rig.Job{ID: "later", Services: []rig.Service{{Name: "later", Address: "10.3.0.2", Port: 80}}})
	f.home.Run(t, rig.Job{ID: "later", Services: []rig.Service{{Name: "later", Address: "10.1.0.2", Port: 80}}})
	server.Await(t, name, dns.TypeA, "10.1.0.2", "10.3.0.2")

	f.us.CLI(t, "operator", "snapshot", "restore", snapshot)
	server.Await(t, name, dns.TypeA, "10.1.0.2")
	server.Await(t, webIn("us"), dns.TypeA, "10.3.0.1")
}

func (f *federation) testOutage(t *testing.T) {
	const state = "state {{.Dir}}/state"
	keeping := f.serve(t, f.options(), state)
	dropping := f.serve(t, f.options("max_stale 1s"), "locality far us eu")
	probeUntouched(t, dropping, "home", "eu")
	dropping.Expect(t, webIn("far"), dns.TypeA, "10.3.0.1")

	f.us.Servers[0].Kill(t)
	awaitClusterState(t, dropping, "us", "expired")
	dropping.Expect(t, webIn("us"), dns.TypeA, rig.ServFail)
	dropping.Expect(t, webIn("far"), dns.TypeA, "10.2.0.1")
	dropping.Expect(t, webIn("*"), dns.TypeA, "10.1.0.1", "10.2.0.1")
	dropping.Expect(t, "absent.service.default.far.nomad", dns.TypeA, rig.ServFail)
	awaitClusterState(t, keeping, "us", "stale")
	expectStaleAnswer(t, keeping, webIn("us"), "10.3.0.1")

	// Under the name eu the file now has another region's data, which must not be served.
	keeping.Stop(t)
	keeping.SetCorefile(t, rig.Corefile(strings.Replace(f.options(), "region europe", "region asia", 1), state))
	keeping.Start(t)
	awaitClusterState(t, keeping, "home", "current")
	probeUntouched(t, keeping, "home")
	expectStaleAnswer(t, keeping, webIn("us"), "10.3.0.1")
	keeping.Expect(t, webIn("eu"), dns.TypeA, rig.ServFail)

	f.us.Servers[0].Start(t)
	dropping.Await(t, webIn("far"), dns.TypeA, "10.3.0.1")
	awaitClusterState(t, keeping, "us", "current")
}

func (f *federation) testHomeLost(t *testing.T) {
	server := f.serve(t, f.options("max_stale 1h"), "max_stale 1s")
	probeUntouched(t, server, "us")
	f.home.Kill(t)
	awaitClusterState(t, server, "home", "expired")
	server.Expect(t, webIn("home"), dns.TypeA, rig.ServFail)
	// The region was reached through home, whose max_stale it inherits.
	awaitClusterState(t, server, "eu", "expired")
	server.Expect(t, webIn("eu"), dns.TypeA, rig.ServFail)
}
