package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func serveFake(t rig.T, cluster *nomadtest.Cluster) (url string) {
	t.Helper()
	agent := cluster.NewAgent()
	t.Cleanup(agent.Close)
	url, err := agent.Listen()
	rig.Must(t, err)
	return url
}

// serveFromFake starts CoreDNS with the shipped job's settings for Go, and its memory.
func serveFromFake(t rig.T, cluster *nomadtest.Cluster, options ...string) *rig.CoreDNS {
	t.Helper()
	corefile := rig.Corefile(append(options, "startup_timeout 100ms", "address "+serveFake(t, cluster))...)
	return rig.StartCoreDNS(t, rig.CoreDNSOptions{Env: rig.JobEnvironment(t), Corefile: corefile})
}

func setHugeTags(cluster *nomadtest.Cluster) {
	for i := range 4 {
		tags := []string{strings.Repeat("x", 8<<20+512<<10), "blue"}
		cluster.Set("loud", fmt.Sprint("svc-", i), registry.Registration{Address: "10.9.0.1", Port: 80, Tags: tags})
	}
}

func TestHugeTagsOfOneTenantKeepNobodyFromLoading(t *testing.T) {
	t.Parallel()
	cluster := nomadtest.NewCluster()
	cluster.Fill(1, 1)
	setHugeTags(cluster)
	serveFromFake(t, cluster, "namespaces default").Await(t, "svc-0.service.nomad", dns.TypeA, "10.0.0.1")
	all := serveFromFake(t, cluster)
	all.Await(t, "svc-0.service.nomad", dns.TypeA, "10.0.0.1")
	all.Await(t, "blue.svc-0.service.loud.nomad", dns.TypeA, "10.9.0.1")
}

func TestForwardHasALimitInTheStanzasBlock(t *testing.T) {
	t.Parallel()
	corefile := rig.Corefile("startup_timeout 100ms", "address "+serveFake(t, nomadtest.NewCluster()))
	corefile = strings.Replace(corefile, "nomad {", "forward . "+startFaultyResolver(t, "", "silent").addr+"\nnomad {", 1)
	server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Env: []string{"COREDNS_MEMORY=128"}, Corefile: corefile})
	conn, err := dns.Dial("udp", server.Addr)
	rig.Must(t, err)
	defer conn.Close()
	rig.Eventually(t, func() error {
		for range 100 {
			_ = conn.WriteMsg(new(dns.Msg).SetQuestion("example.test.", dns.TypeA))
		}
		if !strings.Contains(server.Log(), "too many queries wait for the resolvers") {
			return errors.New("none has been refused")
		}
		return nil
	})
}

func TestAClusterThatOutgrowsItsShareHurtsNoOtherEvenAfterARestart(t *testing.T) {
	t.Parallel()
	const services = 100
	home, far := nomadtest.NewCluster(), nomadtest.NewCluster()
	home.Fill(1, 1)
	far.Fill(1, 1)
	server := serveFromFake(t, home, "state state", "cluster far {", "address "+serveFake(t, far), "}")
	server.Await(t, "svc-0.service.default.far.nomad", dns.TypeA, "10.0.0.1")
	for s := range services {
		far.Set("default", fmt.Sprint("new-", s), slices.Repeat([]registry.Registration{{Address: "10.9.0.1", Port: 80}}, 1000)...)
	}
	for round := range 2 {
		server.WaitForLog(t, "Cluster far: Out of memory for records")
		server.AwaitMetric(t, 1, "coredns_nomad_memory_exhausted", "part=records")
		server.Await(t, "missing.service.default.far.nomad", dns.TypeA, rig.ServFail)
		server.Await(t, "svc-0.service.default.far.nomad", dns.TypeA, "10.0.0.1")
		home.Set("default", fmt.Sprint("new-", round), registry.Registration{Address: "10.9.0.2", Port: 80})
		server.Await(t, fmt.Sprintf("new-%d.service.nomad", round), dns.TypeA, "10.9.0.2")
		server.Expect(t, "missing.service.nomad", dns.TypeA, rig.NXDomain)
		server.Stop(t)
		server.ClearLog()
		server.Start(t)
	}
}
