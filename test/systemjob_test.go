package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The lab tries the job as it runs in production. This is what the lab lacks: a cluster
// with no ACLs, a job with no upstreams, and, in make test-old-nomad, an older Nomad.
func TestSystemJob(t *testing.T) {
	t.Parallel()
	nomad, port := rig.StartNomad(t, rig.NomadOptions{}), rig.Port(t)
	node := rig.DNSAt(rig.Loopback(port))
	binary := rig.RepoPath(t, "bin/coredns")
	run := func(options ...string) {
		options = append(options, "resolvers "+rig.Loopback(rig.Port(t)))
		// The rig's nodes have the address 127.0.0.1, so the default of bind holds it twice.
		nomad.SubmitDNS(t, port, "binary="+binary, `allow=["127.0.0.1"]`, `options=["`+strings.Join(options, `", "`)+`"]`,
			`hosts={"Printer.Example.Test"="192.0.2.9", "Twice.test"="192.0.2.10", "twice.test."="192.0.2.11"}`)
	}
	awaitCheck := func(t *testing.T, status, output string) (allocID string) {
		t.Helper()
		rig.Eventually(t, func() error {
			allocs, _, err := nomad.API().Jobs().Allocations("coredns", false, nil)
			for _, alloc := range allocs {
				checks, _ := nomad.API().Allocations().Checks(alloc.ID, nil)
				for _, check := range checks {
					if alloc.DesiredStatus == "run" && check.Status == status && strings.Contains(check.Output, output) {
						allocID = alloc.ID
						return nil
					}
				}
			}
			return errors.Join(err, fmt.Errorf("no check has the status %s with %q", status, output))
		})
		return allocID
	}
	nomad.Run(t,
		rig.Job{ID: "web", Services: []rig.Service{{Name: "web", Address: "10.0.0.1", Port: 80}}},
		rig.Job{ID: "web", Namespace: "shop", Services: []rig.Service{{Name: "web", Address: "10.0.0.2", Port: 80}}})

	t.Run("a first version with a bad option denies no name, and tells Nomad why", func(t *testing.T) {
		run("consul_zone consul", "tll 7")
		node.Await(t, "printer.example.test", dns.TypeA, "192.0.2.9")
		for _, name := range []string{"web.service.nomad", "web.virtual.default.nomad", "web.service.consul"} {
			node.Expect(t, name, dns.TypeA, rig.ServFail)
		}
		awaitCheck(t, "failure", `unknown option "tll"`)
	})

	t.Run("a good version is ready", func(t *testing.T) {
		run("secrets nomad/jobs/coredns key", "ttl 7", "consul_zone consul shop")
		alloc := awaitCheck(t, "success", "")
		node.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
		node.Await(t, "web.service.consul", dns.TypeA, "10.0.0.2")
		node.Await(t, "server1.node.nomad", dns.TypeA, "127.0.0.1")
		node.Expect(t, "printer.example.test", dns.TypeA, "192.0.2.9")
		node.Expect(t, "twice.test", dns.TypeA, "192.0.2.10", "192.0.2.11")
		node.Expect(t, "example.test", dns.TypeA, "REFUSED")
		for _, name := range []string{"web.service.nomad", "web.service.consul", "printer.example.test"} {
			expectStrangerRefused(t, node.Addr, name)
		}
		awaitFileWith(t, filepath.Join(nomad.Clients[0].Dir, "d/alloc", alloc, "alloc/data/Corefile.good"), "ttl 7")
		awaitFileWith(t, filepath.Join(nomad.Clients[0].Dir, "d/alloc", alloc, "coredns/local/Corefile"), "ttl 7")
	})

	t.Run("a secret may come late, follows its variable, and outlasts its item", func(t *testing.T) {
		alloc := awaitCheck(t, "success", "")
		log, file := taskLog(nomad.Clients[0], alloc), filepath.Join(nomad.Clients[0].Dir, "d/alloc", alloc, "coredns/secrets/key")
		awaitFileWith(t, log, "There is no variable nomad/jobs/coredns yet")
		for _, text := range []string{"first-secret", "second-secret"} {
			nomad.CLI(t, "var", "put", "-force", "nomad/jobs/coredns", "key="+text)
			awaitFileWith(t, file, text)
		}
		nomad.CLI(t, "var", "put", "-force", "nomad/jobs/coredns", "other=third-secret")
		if logged := awaitFileWith(t, log, `has no item "key"`); strings.Contains(logged, "-secret") {
			t.Errorf("the log shows a secret:\n%s", logged)
		}
		awaitFileWith(t, file, "second-secret")
	})

	t.Run("a bad option after that leaves the good version serving", func(t *testing.T) {
		rig.ProbeOutages(t, "DNS", 15*time.Second, func() error {
			// A query that is lost to the closing port must not count as a long outage.
			return node.WithTimeout(time.Second).Check("web.service.nomad", dns.TypeA, "10.0.0.1")
		})
		run("tll 11")
		awaitCheck(t, "failure", `unknown option "tll"`)
		awaitWebTTL(t, node, 7)
	})

	t.Run("so does a program that cannot run", func(t *testing.T) {
		program, dir := rig.ReadFile(t, "bin/coredns"), rig.Dir(t)
		for name, content := range map[string]string{"truncated": program[:len(program)/2], "empty": "", "missing": ""} {
			if binary = filepath.Join(dir, name); name != "missing" {
				rig.Must(t, os.WriteFile(binary, []byte(content), 0o755))
			}
			run("ttl 13")
			awaitCheck(t, "failure", binary+" is missing, damaged")
			awaitWebTTL(t, node, 7)
		}
	})

	t.Run("and one that crashes as it starts, until it is mended", func(t *testing.T) {
		dir := rig.Dir(t)
		program := filepath.Join(dir, "program")
		rig.Must(t, os.WriteFile(program, []byte(rig.ReadFile(t, "bin/coredns")), 0o755))
		crash := rig.WriteFile(t, dir, "crash.sh", "sleep 3; kill -KILL $PPID")
		nomad.SubmitDNS(t, port, "binary="+program, `options=["ttl 13"]`, fmt.Sprintf("corefile=crash.test:%d {\nimport job\non startup /bin/sh %s &\n}", port, crash))
		alloc := awaitCheck(t, "failure", program+" crashed")
		awaitWebTTL(t, node, 7)

		rig.WriteFile(t, dir, "crash.sh", "")
		exposed := rig.WriteFile(t, filepath.Join(nomad.Clients[0].Dir, "d/alloc", alloc, "alloc/data"), "agent_token", "as 1d4d56c left it")
		nomad.CLI(t, "alloc", "restart", alloc)
		awaitCheck(t, "success", "")
		awaitWebTTL(t, node, 13)
		if _, err := os.Stat(exposed); err == nil {
			t.Error("an exposed secret is still there")
		}
	})
}

// The lab has no TLS, and never restarts an agent.
func TestSystemJobOutlivesItsAgent(t *testing.T) {
	t.Parallel()
	const web = "web.service.nomad"
	everyWeb := []string{"10.0.1.1", "10.0.1.2"}
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 2, ACL: true, CA: rig.NewCA(t), ServerHCL: patientServers})
	agent, neighbour, port := nomad.Clients[0], nomad.Clients[1], rig.Port(t)
	nomad.Run(t,
		rig.Job{ID: "own", Node: agent, Services: []rig.Service{{Name: "web", Address: everyWeb[0], Port: 80}}},
		rig.Job{ID: "other", Node: neighbour, Services: []rig.Service{{Name: "web", Address: everyWeb[1], Port: 80}, {Name: "db", Address: everyWeb[1], Port: 80}}})
	nomad.CLI(t, "node", "eligibility", "-disable", neighbour.NodeID) // Both would take the same port.
	upstream := rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: `.:{{.Port}} {
		bind 127.0.0.1
		hosts /dev/null {
			` + upstreamAnswer + ` example.test
		}
	}`})
	optionsDir := rig.Dir(t)
	nomad.CLI(t, "acl", "policy", "apply", "-namespace", "default", "-job", "coredns", "coredns", rig.RepoPath(t, "deploy/system.policy.hcl"))
	nomad.SubmitDNS(t, port, fmt.Sprintf("upstreams=[%q]", upstream.Addr),
		fmt.Sprintf(`options=["import %s"]`, rig.WriteFile(t, optionsDir, "options.conf", "ttl 7\n")))
	node := rig.DNSAt(rig.Loopback(port))
	node.Await(t, web, dns.TypeA, everyWeb...)
	node.Await(t, "coredns.service.nomad", dns.TypeA, "127.0.0.1")
	alloc := nomad.Registrations(t, rig.Job{ID: "coredns"})[0].AllocID
	probe := node.Probe(t, web, dns.TypeA, everyWeb...)
	node.Probe(t, "example.test", dns.TypeA, upstreamAnswer)

	t.Run("near prefers the node", func(t *testing.T) {
		node.Expect(t, "web.service.default.near.nomad", dns.TypeA, everyWeb[0])
		node.Expect(t, "db.service.default.near.nomad", dns.TypeA, everyWeb[1])
	})

	t.Run("reloads on SIGUSR1", func(t *testing.T) {
		awaitWebTTL(t, node, 7)
		rig.WriteFile(t, optionsDir, "options.conf", "ttl 11\n")
		nomad.CLI(t, "alloc", "signal", "-s", "SIGUSR1", alloc)
		awaitWebTTL(t, node, 11)
	})

	t.Run("answers through a restart of its agent", func(t *testing.T) {
		agent.Stop(t)
		awaitRemark(t, node, web, dns.ExtendedErrorCodeStaleAnswer, "", everyWeb...)
		nomad.Run(t, rig.Job{ID: "other", Node: neighbour, Services: []rig.Service{{Name: "web", Address: everyWeb[1], Port: 80}, {Name: "meanwhile", Address: everyWeb[1], Port: 80}}})
		agent.Start(t)
		awaitNoRemark(t, node, "meanwhile.service.nomad", everyWeb[1])
	})

	t.Run("follows checks while the server is down", func(t *testing.T) { expectChecksFollowedWithoutServers(t, nomad, agent, node) })

	t.Run("answers through a restart of its agent while the server is down", func(t *testing.T) {
		nomad.Servers[0].Kill(t)
		agent.Signal(t, syscall.SIGKILL) // Not Kill, which also takes the process that reads the task's output.
		agent.Wait(t)
		agent.ClearLog()
		agent.Start(t)
		agent.WaitForLog(t, alloc, "poststart failed")
		awaitRemark(t, node, web, dns.ExtendedErrorCodeStaleAnswer, "cannot verify the token", everyWeb...)
		probe.WaitForMore(t, 50)
		if log := awaitFileWith(t, taskLog(agent, alloc), "reaches the servers"); strings.Contains(log, deniesPermission) || strings.Contains(log, "No event stream") {
			t.Errorf("the log blames the outage on something else:\n%s", log)
		}
	})
}

func taskLog(agent *rig.Agent, alloc string) string {
	return filepath.Join(agent.Dir, "d/alloc", alloc, "alloc/logs/coredns.stdout.0")
}

func awaitWebTTL(t *testing.T, server rig.DNS, want uint32) {
	t.Helper()
	const name = "web.service.nomad"
	rig.Eventually(t, func() error {
		if reply, err := server.Lookup(name, dns.TypeA); err != nil || len(reply.Answer) == 0 || reply.Answer[0].Header().Ttl != want {
			return errors.Join(err, fmt.Errorf("want the TTL %d:\n%v", want, reply))
		}
		return nil
	})
}

func expectStrangerRefused(t *testing.T, server, name string) {
	t.Helper()
	stranger := dns.Client{Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.IPv4(127, 0, 0, 99)}, Timeout: rig.Patience}}
	reply, _, err := stranger.Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA), server)
	if err != nil || reply.Rcode != dns.RcodeRefused {
		t.Errorf("want %s to refuse %s to an address outside allow, got %v, %v", server, name, reply, err)
	}
}
