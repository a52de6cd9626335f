//go:build lab

package lab_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// longestOutage is what the job promises for a bad option.
const longestOutage = 15 * time.Second

// expectShortOutages fails t if, before it ends, a node gives no answers for longer than promised.
func expectShortOutages(t *testing.T, l *lab.Lab) {
	t.Helper()
	for _, node := range l.Nodes {
		rig.ProbeOutages(t, "DNS on "+node.Name, longestOutage, func() error {
			return errors.Join(answersSoon(node, "node1.node.nomad."), answersSoon(node, lab.OutsideName+"."))
		})
	}
}

// answersSoon waits only a second, or a query lost to a closing port would count as a long outage.
func answersSoon(node *lab.Machine, name string) error {
	return node.Do(func() error {
		client := dns.Client{Timeout: time.Second}
		reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), net.JoinHostPort(node.IP, "53"))
		if err == nil && len(reply.Answer) == 0 {
			return fmt.Errorf("no address for %s", name)
		}
		return err
	})
}

// awaitOnlyAlloc waits until the latest version of the DNS job has one allocation, which passes a check.
func awaitOnlyAlloc(t *testing.T, l *lab.Lab, check func(*api.AllocationListStub) error) (version uint64) {
	t.Helper()
	version = latestVersion(t, l)
	rig.Eventually(t, func() error {
		allocs := allocsOfVersion(t, l, version)
		if len(allocs) != 1 {
			return fmt.Errorf("version %d has %d allocations", version, len(allocs))
		}
		return check(allocs[0])
	})
	return version
}

func latestVersion(t *testing.T, l *lab.Lab) uint64 {
	t.Helper()
	job, _, err := l.API.Jobs().Info("coredns", nil)
	rig.Must(t, err)
	return *job.Version
}

func allocsOfVersion(t *testing.T, l *lab.Lab, version uint64) (found []*api.AllocationListStub) {
	t.Helper()
	allocs, _, err := l.API.Jobs().Allocations("coredns", false, nil)
	rig.Must(t, err)
	for _, alloc := range allocs {
		if alloc.JobVersion == version {
			found = append(found, alloc)
		}
	}
	return found
}

// awaitLatestEverywhere waits until both nodes run the latest version, which must be after the given one.
func awaitLatestEverywhere(t *testing.T, l *lab.Lab, after uint64, meanwhile func()) {
	t.Helper()
	rig.Eventually(t, func() error {
		latest := latestVersion(t, l)
		running := slices.DeleteFunc(allocsOfVersion(t, l, latest), func(alloc *api.AllocationListStub) bool {
			return alloc.ClientStatus != api.AllocClientStatusRunning
		})
		if latest <= after || len(running) != len(l.Nodes) {
			meanwhile()
			return fmt.Errorf("version %d runs on %d nodes", latest, len(running))
		}
		return nil
	})
}

func TestMistakesInTheSystemJob(t *testing.T) {
	t.Parallel()
	const noNetAdmin = `plugin "exec" {
		config { allow_caps = ["net_bind_service"] }
	}`
	l := lab.Start(t, lab.Options{NodeHCL: [2]string{noNetAdmin, noNetAdmin}})
	l.RunDNS(t, "virtual=true")
	fellBack := func(cause string) func(*api.AllocationListStub) error {
		return func(alloc *api.AllocationListStub) error {
			checks, err := l.API.Allocations().Checks(alloc.ID, nil)
			for _, check := range checks {
				if log := l.Log(alloc.ID); strings.Contains(check.Output, cause) && strings.Contains(log, "Corefile.good in its place") {
					return nil
				}
			}
			return errors.Join(fmt.Errorf("want the last good Corefile after %q, got the checks %v", cause, checks), err)
		}
	}

	t.Run("a typo with no good Corefile denies no name, and leaves the rules", func(t *testing.T) {
		for _, node := range l.Nodes {
			good := "/var/lib/nomad/alloc/" + l.Alloc(t, lab.DNSJob(node)).ID + "/alloc/data/Corefile.good"
			awaitFile(t, node, good)
			node.Run(t, `: >"$1"`, good) // as a power cut may leave it
		}
		// Docker gives the task no resolver but the nodes.
		l.SubmitDNS(t, "driver=docker", "virtual=true", `upstreams=["`+lab.UpstreamIP+`"]`, `options=["tll 30"]`)
		var node *lab.Machine
		awaitOnlyAlloc(t, l, func(alloc *api.AllocationListStub) error {
			node = l.Nodes[slices.IndexFunc(l.Nodes, func(m *lab.Machine) bool { return m.NodeID == alloc.NodeID })]
			return node.Check("coredns.virtual.default.nomad", dns.TypeA, rig.ServFail)
		})
		node.Await(t, lab.OutsideName, dns.TypeA, lab.OutsideIP)
		if rules := node.Run(t, "nft list ruleset"); !strings.Contains(rules, "244.0.0.0/6") {
			t.Errorf("the rules are gone:\n%s", rules)
		}
		l.RunDNS(t)
		for _, node := range l.Nodes {
			awaitOutput(t, "ready", func() (string, error) {
				return node.Try(`cat "/var/lib/nomad/alloc/$1/alloc/data/Corefile.good"`, l.Alloc(t, lab.DNSJob(node)).ID)
			})
		}
	})

	t.Run("the manual's check finds a typo", func(t *testing.T) {
		command := block(t, systemJobPage, "sh", "-check")
		l.Server.Run(t, command)
		if out, err := l.Server.Try(strings.Replace(command, "ttl", "tll", 1)); err == nil || !strings.Contains(out, "tll") {
			t.Errorf("got %v and %q", err, out)
		}
	})

	t.Run("a typo stops at the first node, which keeps its DNS", func(t *testing.T) {
		expectShortOutages(t, l)
		l.SubmitDNS(t, `options=["tll 30"]`)
		version := awaitOnlyAlloc(t, l, fellBack("tll"))
		held := allocsOfVersion(t, l, version)[0].ID
		onAnotherNode := func(alloc *api.AllocationListStub) bool { return alloc.JobVersion == version && alloc.ID != held }
		l.Server.Run(t, "nomad job eval -detach coredns")
		rig.Probe(t, func() error {
			if allocs, _, err := l.API.Jobs().Allocations("coredns", false, nil); err != nil || slices.ContainsFunc(allocs, onAnotherNode) {
				return errors.Join(fmt.Errorf("version %d went on to another node", version), err)
			}
			return nil
		}).WaitForMore(t, 400) // longer than a good server takes to count as healthy
	})

	t.Run("so do an upstream that leads back and an address that the node lacks", func(t *testing.T) {
		expectShortOutages(t, l)
		for cause, variable := range map[string]string{"would loop": `upstreams=["10.0.0.2", "127.0.0.1"]`, "cannot assign": `bind=["10.0.0.99"]`} {
			l.SubmitDNS(t, variable)
			awaitOnlyAlloc(t, l, fellBack(cause))
		}
	})

	t.Run("a corrected job goes to all nodes", func(t *testing.T) { l.RunDNS(t) })

	t.Run("a driver that may not give virtual its capability says so, and is reverted", func(t *testing.T) {
		expectShortOutages(t, l)
		refused := latestVersion(t, l) + 1
		l.SubmitDNS(t, "driver=exec", "virtual=true")
		awaitOutput(t, "net_admin", func() (string, error) {
			allocs := allocsOfVersion(t, l, refused)
			if len(allocs) == 0 {
				return "", errors.New("no node has it")
			}
			return l.Server.Try(`nomad alloc status "$1"`, allocs[0].ID)
		})
		awaitLatestEverywhere(t, l, refused, func() {})

		// The rest is what the manual says.
		l.SubmitDNS(t, `options=["ttl 8"]`)
		awaitLatestEverywhere(t, l, refused+1, func() { l.Server.Run(t, "nomad job eval -detach coredns") })
		rig.Eventually(t, func() error {
			l.Server.Run(t, "nomad system gc")
			if last, _, err := l.API.Jobs().LatestDeployment("coredns", nil); err != nil || last != nil && last.JobVersion == refused {
				return errors.Join(errors.New("the failed deployment is still there"), err)
			}
			return nil
		})
		l.RunDNS(t, `options=["ttl 9"]`)
	})
}
