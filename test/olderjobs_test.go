package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestOlderJob(t *testing.T) {
	t.Parallel()
	const web = "web.service.shop.nomad"
	s := startSite(t)
	first, second := s.nodes[0], s.nodes[1]
	optionsDir := rig.Dir(t)
	options := fmt.Sprintf(`options=["import %s"]`, rig.WriteFile(t, optionsDir, "options.conf", "ttl 7\n"))
	// A neighbour of the first node, which runs no DNS, tells the tiers of near apart.
	neighbour := s.nomad.AddClient(t, first.Datacenter)
	shop := func(node *rig.Agent, address string, names ...string) rig.Job {
		job := rig.Job{ID: node.Name, Namespace: "shop", Node: node}
		for _, name := range names {
			job.Services = append(job.Services, rig.Service{Name: name, Address: address, Port: 80})
		}
		return job
	}
	s.nomad.Run(t,
		shop(first.Agent, "10.0.1.1", "web"), shop(neighbour, "10.0.1.2", "web", "cache"), shop(second.Agent, "10.0.2.1", "web", "cache", "db"))
	s.nomad.CLI(t, "node", "eligibility", "-disable", neighbour.NodeID)
	s.deployNodes(t, options)
	s.runHalfHealthy(t)
	everyWeb := []string{"10.0.1.1", "10.0.1.2", "10.0.2.1"}
	for _, node := range s.nodes {
		node.Await(t, web, dns.TypeA, everyWeb...)
		node.Await(t, "api.service.nomad", dns.TypeA, "127.0.0.1", "127.0.0.50")
	}

	t.Run("forwards other names, for allowed networks only", func(t *testing.T) {
		for _, node := range s.nodes {
			node.Expect(t, "example.test", dns.TypeA, upstreamAnswer)
			node.OverTCP().Expect(t, web, dns.TypeA, everyWeb...)
			node.Expect(t, "nope.service.shop.nomad", dns.TypeA, rig.NXDomain)
			expectStrangerRefused(t, node.Addr, "example.test")
			expectStrangerRefused(t, node.Addr, web)
		}
	})

	t.Run("near prefers the node, then its datacenter", func(t *testing.T) {
		first.Expect(t, "web.service.shop.near.nomad", dns.TypeA, "10.0.1.1")
		second.Expect(t, "web.service.shop.near.nomad", dns.TypeA, "10.0.2.1")
		first.Expect(t, "cache.service.shop.near.nomad", dns.TypeA, "10.0.1.2")
		first.Expect(t, "db.service.shop.near.nomad", dns.TypeA, "10.0.2.1")
	})

	t.Run("passes its readiness check and registers its metrics", func(t *testing.T) {
		s.awaitCheck(t, first, "success", "")
		first.Await(t, "coredns-metrics.service.default.dc1.nomad", dns.TypeA, "127.0.0.1")
		targets := first.Query(t, "coredns-metrics.service.default.dc1.nomad", dns.TypeSRV).Answer
		page, err := rig.Get("http://" + rig.Loopback(int(targets[0].(*dns.SRV).Port)) + "/metrics")
		if err != nil || !strings.Contains(page, `coredns_nomad_cluster_state{cluster="home",state="current"} 1`) {
			t.Errorf("want the state current, got %v:\n%s", err, page)
		}
	})

	t.Run("reloads on SIGUSR1 and loses no query", func(t *testing.T) {
		first.Probe(t, web, dns.TypeA, everyWeb...)
		first.Probe(t, "example.test", dns.TypeA, upstreamAnswer)
		first.awaitTTL(t, web, 7)
		rig.WriteFile(t, optionsDir, "options.conf", "ttl 11\n")
		alloc := s.alloc(t, "coredns", first)
		s.nomad.CLI(t, "alloc", "signal", "-s", "SIGUSR1", alloc.ID)
		awaitFileWith(t, first.taskLog(alloc.ID), "Reloading complete")
		first.awaitTTL(t, web, 11)
	})

	t.Run("answers through a restart of its client", func(t *testing.T) {
		second.Probe(t, web, dns.TypeA, everyWeb...)
		second.Probe(t, "example.test", dns.TypeA, upstreamAnswer)
		second.Stop(t)
		awaitRemark(t, second.DNS, web, dns.ExtendedErrorCodeStaleAnswer, "", everyWeb...)
		s.nomad.Run(t, rig.Job{ID: "meanwhile", Node: first.Agent, Services: rig.Instances("meanwhile", 1)})
		second.Start(t)
		awaitNoRemark(t, second.DNS, "meanwhile.service.nomad", "10.1.0.1")
	})

	t.Run("an update turns health on and keeps the state file", func(t *testing.T) {
		s.deployNodes(t, `options=["health 1s"]`, "health=true")
		for _, node := range s.nodes {
			node.Await(t, "api.service.nomad", dns.TypeA, "127.0.0.1")
			awaitFileWith(t, node.taskLog(s.alloc(t, "coredns", node).ID), "from the state file")
		}
	})

	t.Run("answers through a restart of its client while the server is down", func(t *testing.T) {
		alloc := s.alloc(t, "coredns", second)
		probe := second.Probe(t, web, dns.TypeA, everyWeb...)
		s.nomad.Servers[0].Kill(t)
		second.Signal(t, syscall.SIGKILL) // Not Kill, which also takes the process that reads the task's output.
		second.Wait(t)
		second.ClearLog()
		second.Start(t)
		second.WaitForLog(t, alloc.ID, "poststart failed")
		awaitRemark(t, second.DNS, web, dns.ExtendedErrorCodeStaleAnswer, "cannot verify the token", everyWeb...)
		probe.WaitForMore(t, 50)
		if log := awaitFileWith(t, second.taskLog(alloc.ID), "reaches the servers"); strings.Contains(log, deniesPermission) || strings.Contains(log, "No event stream") {
			t.Errorf("the log blames the outage on something else:\n%s", log)
		}
	})
}

func TestOlderJobWithPollers(t *testing.T) {
	t.Parallel()
	const name = "api.service.nomad"
	s := startSite(t)
	pollerPort := rig.Port(t)
	var pollers []string
	for _, node := range s.nodes {
		pollers = append(pollers, net.JoinHostPort(node.ip, strconv.Itoa(pollerPort)))
	}
	s.deployNodes(t, fmt.Sprintf("pollers=[%q, %q]", pollers[0], pollers[1]))
	s.runHalfHealthy(t)

	awaitAll := func(t *testing.T, name string, want ...string) {
		t.Helper()
		for _, node := range s.nodes {
			node.Await(t, name, dns.TypeA, want...)
		}
	}
	signal := func(t *testing.T, node siteNode, signal string) {
		t.Helper()
		rig.Must(t, s.nomad.API().Allocations().Signal(s.alloc(t, "coredns-pollers", node), nil, "coredns", signal))
	}
	// A busy machine can make a poller seem away.
	eitherAnswer := func(node siteNode) func() error {
		return func() error {
			reply, err := node.Lookup(name, dns.TypeA)
			if err == nil && !slices.Contains(rig.Outcome(reply), "127.0.0.1") {
				return fmt.Errorf("%s left out the healthy instance: %q", node.Name, rig.Outcome(reply))
			}
			return err
		}
	}

	t.Run("with no poller yet, nodes answer from their own records", func(t *testing.T) {
		awaitAll(t, name, "127.0.0.1", "127.0.0.50")
		awaitAll(t, "example.test", upstreamAnswer)
	})

	t.Run("pollers withhold the failing instance", func(t *testing.T) {
		s.deploy(t, "coredns-pollers", "bind=${meta.dns_ip}", fmt.Sprint("port=", pollerPort),
			`options=["max_stale 1h", "Health 1s", "locality  near home"]`) // each in place of the job's own
		for _, poller := range pollers {
			rig.DNSAt(poller).Await(t, name, dns.TypeA, "127.0.0.1")
			expectStrangerRefused(t, poller, name)
		}
		awaitAll(t, name, "127.0.0.1")
		awaitAll(t, "nope.service.nomad", rig.NXDomain)
		awaitAll(t, "api.service.default.near.nomad", "127.0.0.1", "127.0.0.50")
		expectStrangerRefused(t, s.nodes[0].Addr, name)
	})

	t.Run("either poller can freeze", func(t *testing.T) {
		for i, frozen := range s.nodes {
			signal(t, frozen, "SIGSTOP")
			for _, node := range s.nodes {
				rig.Must(t, eitherAnswer(node)())
			}
			awaitAll(t, name, "127.0.0.1")
			signal(t, frozen, "SIGCONT")
			rig.DNSAt(pollers[i]).Await(t, name, dns.TypeA, "127.0.0.1")
		}
	})

	t.Run("no query fails when all pollers go", func(t *testing.T) {
		for _, node := range s.nodes {
			rig.Probe(t, eitherAnswer(node))
		}
		s.nomad.StopJob(t, rig.Job{ID: "coredns-pollers"})
		awaitAll(t, name, "127.0.0.1", "127.0.0.50")
	})

	t.Run("nodes that do not watch have only the pollers", func(t *testing.T) {
		s.deployNodes(t, "watch=false", fmt.Sprintf("pollers=[%q, %q]", pollers[0], pollers[1]))
		updated := s.awaitUpdated(t)
		updated.Await(t, name, dns.TypeA, rig.ServFail)
		s.awaitCheck(t, updated, "failure", "deadline exceeded")
		s.deploy(t, "coredns-pollers", "bind=${meta.dns_ip}", fmt.Sprint("port=", pollerPort), "interval=1s", "max_stale=none")
		for _, node := range s.nodes {
			s.awaitCheck(t, node, "success", "")
		}
		awaitAll(t, name, "127.0.0.1")
		awaitAll(t, "api.service.default.near.nomad", "127.0.0.1")
		awaitAll(t, "example.test", upstreamAnswer)
	})

	t.Run("an upstream that leads back ends the task", func(t *testing.T) {
		s.upstream = s.nodes[0].Addr
		s.deployNodes(t)
		rig.Eventually(t, func() error {
			paths, err := filepath.Glob(s.nodes[0].taskLog("*"))
			for _, path := range paths {
				if log, _ := os.ReadFile(path); strings.Contains(string(log), "[FATAL] plugin/loop: Loop") {
					return nil
				}
			}
			return errors.Join(err, errors.New("no task has found the loop"))
		})
	})
}

func TestOlderJobWithoutACLsOrUpstreams(t *testing.T) {
	t.Parallel()
	nomad, port := rig.StartNomad(t, rig.NomadOptions{}), rig.Port(t)
	// The rig's nodes have the address 127.0.0.1, so bind holds it twice.
	nomad.CLI(t, "job", "run", "-detach", "-var", "binary="+rig.RepoPath(t, "bin/coredns"), "-var", fmt.Sprint("port=", port),
		"-var", `bind=["127.0.0.1", "$${NOMAD_IP_dns}"]`, "-var", fmt.Sprintf(`options=["resolvers %s"]`, rig.Loopback(rig.Port(t))),
		rig.RepoPath(t, "deploy/coredns.nomad.hcl"))
	node := rig.DNSAt(rig.Loopback(port))
	node.Await(t, "coredns.service.nomad", dns.TypeA, "127.0.0.1")
	node.Expect(t, "example.test", dns.TypeA, "REFUSED")
}
