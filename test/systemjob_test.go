package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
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
	run := func(options ...string) {
		options = append(options, "resolvers "+rig.Loopback(rig.Port(t)))
		// The rig's nodes have the address 127.0.0.1, so the default of bind holds it twice.
		nomad.CLI(t, "job", "run", "-detach", "-var", "binary="+rig.RepoPath(t, "bin/coredns"), "-var", fmt.Sprint("port=", port),
			"-var", `allow=["127.0.0.1"]`, "-var", `hosts={"Printer.Example.Test"="192.0.2.9", "Twice.test"="192.0.2.10", "twice.test."="192.0.2.11"}`,
			"-var", `options=["`+strings.Join(options, `", "`)+`"]`, rig.RepoPath(t, "deploy/system.nomad.hcl"))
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

	t.Run("a first version that spoils the meaning of names serves only the others", func(t *testing.T) {
		run("namespaces shop,blog")
		node.Await(t, "printer.example.test", dns.TypeA, "192.0.2.9")
		node.Expect(t, "web.service.nomad", dns.TypeA, rig.ServFail)
		awaitCheck(t, "failure", "fallback")
	})

	t.Run("a first version with a bad option serves the names as it meant them", func(t *testing.T) {
		run("default_namespace shop", "tll 7")
		node.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.2")
		awaitCheck(t, "failure", "fallback")
	})

	t.Run("a good version is ready", func(t *testing.T) {
		run("ttl 7", "consul_zone consul shop")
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
	})

	t.Run("a bad option after that leaves the good version serving", func(t *testing.T) {
		rig.ProbeOutages(t, "DNS", 15*time.Second, func() error {
			// A query that is lost to the closing port must not count as a long outage.
			return node.WithTimeout(time.Second).Check("web.service.nomad", dns.TypeA, "10.0.0.1")
		})
		run("tll 11")
		awaitCheck(t, "failure", "fallback")
		siteNode{DNS: node}.awaitTTL(t, "web.service.nomad", 7)
	})
}
