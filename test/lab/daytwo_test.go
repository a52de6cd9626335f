//go:build lab

package lab_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	upgradingPage = "docs/upgrading.md"
	secretsPage   = "docs/secrets.md"
	removingPage  = "docs/removing.md"
)

// dayTwo is a cluster that runs the released job, with both secrets, under look-ups from a task on each node.
type dayTwo struct {
	*lab.Lab
	primary *lab.Daemon
	token   *api.ACLToken
	clients []lab.Job
}

func TestTheManualsDayTwo(t *testing.T) {
	t.Parallel()
	d := startDayTwo(t)
	if readable := d.readableSecrets(t); len(readable) != 6 {
		t.Fatalf("the released job should show three secrets on each node, and shows %q", readable)
	}

	t.Run("the new job on the old program keeps answering, and says what is wrong", func(t *testing.T) {
		expectShortOutages(t, d.Lab)
		d.Server.Run(t, inWorkFolder+"nomad job run -detach -var-file=coredns.vars deploy/system.nomad.hcl")
		awaitOnlyAlloc(t, d.Lab, func(alloc *api.AllocationListStub) error {
			return d.hasFallenBack(alloc, "", "older than the job")
		})
	})

	// The nodes know no other resolver, and the new job is not told the upstreams.
	t.Run("an upgrade from the released job and program", func(t *testing.T) {
		for _, node := range d.Nodes {
			node.Run(t, block(t, upgradingPage, "sh", "install"))
		}
		d.Server.Run(t, inWorkFolder+`echo "$1" >>coredns.vars; `+block(t, upgradingPage, "sh", "job run"), block(t, upgradingPage, "hcl", "binary"))
		d.AwaitDeployment(t, lab.DNSJob(nil), api.DeploymentStatusSuccessful)
		_, version, _ := strings.Cut(strings.Fields(d.Server.Run(t, "bin/coredns -version"))[1], "coredns-nomad-")
		for _, node := range d.Nodes {
			awaitOutput(t, `"version=`+version+`"`, func() (string, error) { return node.Try(block(t, upgradingPage, "sh", "_status")) })
		}
		d.expectNoFailedLookUp(t)
	})

	t.Run("the file API shows no secret", func(t *testing.T) {
		if readable := d.readableSecrets(t); len(readable) > 0 {
			t.Errorf("it shows %q", readable)
		}
	})

	t.Run("a rotation of every secret", func(t *testing.T) { d.rotate(t) })

	t.Run("an upgrade to a truncated program", func(t *testing.T) {
		expectShortOutages(t, d.Lab)
		for _, node := range d.Nodes {
			awaitFile(t, node, "/var/lib/nomad/alloc/"+d.Alloc(t, lab.DNSJob(node)).ID+"/alloc/data/coredns.raw_exec")
			node.Run(t, `rm /usr/local/bin/coredns; head -c 20000000 bin/coredns | install /dev/stdin /usr/local/bin/coredns-v1.2.0`)
		}
		d.Server.Run(t, inWorkFolder+`sed -i s/v1.1.0/v1.2.0/ coredns.vars; `+strings.Replace(block(t, upgradingPage, "sh", "job run"), "job run", "job run -detach", 1))
		var held *api.AllocationListStub
		fellBack := func(alloc *api.AllocationListStub) error {
			held = alloc
			return d.hasFallenBack(alloc, "coredns-v1.2.0 is missing, damaged", "")
		}
		awaitOnlyAlloc(t, d.Lab, fellBack)
		if out := d.Server.Run(t, `ALLOC=$1; `+block(t, upgradingPage, "sh", "alloc checks"), held.ID); !strings.Contains(out, "damaged") {
			t.Errorf("the manual's command gives no reason:\n%s", out)
		}
		d.expectNoFailedLookUp(t)
		awaitOnlyAlloc(t, d.Lab, fellBack)

		for _, node := range d.Nodes {
			node.Run(t, `install bin/coredns /usr/local/bin/coredns-v1.2.0`)
		}
		d.Server.Run(t, `nomad alloc restart "$1"`, held.ID)
		d.AwaitDeployment(t, lab.DNSJob(nil), api.DeploymentStatusSuccessful)
	})

	t.Run("a removal", func(t *testing.T) { d.remove(t) })
}

func startDayTwo(t *testing.T) *dayTwo {
	l := lab.Start(t, lab.Options{})
	d, released := &dayTwo{Lab: l, primary: startPrimary(t, l), token: newAgentToken(t, l)}, rig.Released(t)
	for _, node := range l.Nodes {
		node.Run(t, `install "$1/coredns" /usr/local/bin/coredns`, released)
	}
	storeSecrets(t, l, d.token, tsigKey, "nomad var put nomad")
	l.Server.Run(t, inWorkFolder+`cp deploy/coredns.vars .; echo "$2" >>coredns.vars
		nomad acl policy apply -namespace default -job coredns coredns "$1/deploy/system.policy.hcl"
		nomad job run -var-file=coredns.vars -var virtual=true -var "upstreams=[\"$3\"]" "$1/deploy/system.nomad.hcl"`, released, block(t, secretsPage, "hcl", "publish"), lab.UpstreamIP)
	setUpNodes(t, l, "search service.default.nomad\n") // As the released manual says.
	l.Run(t, publishedDatabase(l, "db"))
	for _, node := range l.Nodes {
		node.Await(t, "db.service.nomad", dns.TypeA, l.Nodes[0].IP)
		d.clients = append(d.clients, lab.Job{ID: "on-" + node.Name, Driver: "raw_exec", Node: node, Script: lookUpForever("db")})
	}
	l.Run(t, d.clients...)
	return d
}

// expectNoFailedLookUp covers all the time until each client has made some more.
func (d *dayTwo) expectNoFailedLookUp(t *testing.T) {
	t.Helper()
	for _, client := range d.clients {
		alloc := d.Alloc(t, client).ID
		before := strings.Count(d.Log(alloc), "\n")
		rig.Eventually(t, func() error {
			if more := strings.Count(d.Log(alloc), "\n") - before; more < 20 {
				return fmt.Errorf("%s has made %d more look-ups", client.ID, more)
			}
			return nil
		})
		found, failed := strings.Count(d.Log(alloc), "found"), strings.Count(d.Log(alloc), "FAILED")
		t.Logf("%s: %d look-ups so far, %d failed", client.ID, found+failed, failed)
		if failed > 0 {
			t.Fail()
		}
	}
}

func (d *dayTwo) hasFallenBack(alloc *api.AllocationListStub, inCheck, inLog string) error {
	checks, err := d.API.Allocations().Checks(alloc.ID, nil)
	for _, check := range checks {
		if strings.HasPrefix(check.Output, "fallback") && strings.Contains(check.Output, inCheck) && strings.Contains(d.Log(alloc.ID), inLog) {
			return nil
		}
	}
	return fmt.Errorf("got the checks %v (%v), and the log\n%s", checks, err, d.Log(alloc.ID)) //nolint:errorlint // It may be nil.
}

// readableSecrets returns the files of all allocations, old ones too, in which Nomad's file API shows a secret.
func (d *dayTwo) readableSecrets(t *testing.T) (files []string) {
	t.Helper()
	secrets := []string{d.token.SecretID, tsigSecret, strings.TrimSpace(d.Server.Run(t, "nomad var get -item=keys nomad/jobs/coredns/peers"))}
	for _, node := range d.Nodes {
		// Where a secret lies is found on the node, and whether it shows is asked of Nomad.
		holders := strings.Fields(node.Run(t, `cd /var/lib/nomad/alloc; grep -rlF -D skip -e "$1" -e "$2" -e "$3" *`, secrets...))
		if len(holders) < len(secrets) {
			t.Errorf("want a file for each secret on %s, got %q", node.Name, holders)
		}
		for _, file := range holders {
			alloc, path, _ := strings.Cut(file, "/")
			shown := d.Server.Run(t, `nomad alloc fs "$1" "$2" 2>&1 || true`, alloc, path)
			if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(shown, secret) }) {
				files = append(files, file)
			} else if !strings.Contains(shown, "prohibited") {
				t.Errorf("%s: %s", file, shown)
			}
		}
	}
	return files
}

func (d *dayTwo) rotate(t *testing.T) {
	var allocs []string
	for _, node := range d.Nodes {
		allocs = append(allocs, d.Alloc(t, lab.DNSJob(node)).ID)
	}
	awaitOnEachNode := func(file, want string) {
		t.Helper()
		for i, node := range d.Nodes {
			rig.Eventually(t, func() error {
				got, err := node.Try(`cat "/var/lib/nomad/alloc/$1/coredns/secrets/$2"`, allocs[i], file)
				if err == nil && strings.Join(strings.Fields(got), " ") != strings.Join(strings.Fields(want), " ") {
					return fmt.Errorf("%s on %s has %q, want %q", file, node.Name, got, want)
				}
				return err
			})
		}
	}

	old, newKey := d.token, strings.Replace(tsigKey, tsigSecret, "YW5vdGhlciBrZXkgb2YgdGhlIGxhYiwgMzIgbG9uZy4=", 1)
	d.token = newAgentToken(t, d.Lab)
	storeSecrets(t, d.Lab, d.token, newKey, "-in=json")
	awaitOnEachNode("agent_token", d.token.SecretID)
	awaitOnEachNode("publish_key_example.com", newKey)
	_, err := d.API.ACLTokens().Delete(old.AccessorID, nil)
	rig.Must(t, err)
	d.primary.Stop(t)
	d.Gateway.WriteFile(t, "/etc/tsig.key", newKey)
	d.primary.Start(t)

	for _, step := range []string{"urandom", "rm peers.key"} {
		d.Server.Run(t, inWorkFolder+block(t, secretsPage, "sh", step))
		awaitOnEachNode("peers.key", d.Server.Run(t, "nomad var get -item=keys nomad/jobs/coredns/peers"))
	}

	// A failing check reaches the other node only through the agent's token and the peers' secret.
	second := publishedDatabase(d.Lab, "second")
	second.ID, second.Node = "second", d.Nodes[1]
	d.Run(t, second)
	awaitPublished(t, d.Lab, "second", second.Node.IP)
	second.Node.Run(t, `rm "/var/lib/nomad/alloc/$1/alloc/index.html"`, d.Alloc(t, second).ID)
	awaitOutput(t, "says node "+second.Node.Name, func() (string, error) {
		why, err := d.Nodes[0].Try("dig @127.0.0.1 +tcp +short TXT _why.db.service.nomad")
		return strings.ReplaceAll(why, `" "`, ""), err
	})
	d.Stop(t, second)

	d.expectNoFailedLookUp(t)
	for _, alloc := range allocs {
		if log := d.Log(alloc); strings.Count(log, "CoreDNS-") != 1 || strings.Contains(log, "share no secret") {
			t.Errorf("want one start and no complaint:\n%s", log)
		}
	}
}

func (d *dayTwo) remove(t *testing.T) {
	for i, node := range d.Nodes {
		d.Stop(t, d.clients[i])
		node.WriteFile(t, "/etc/resolv.conf", "nameserver "+lab.UpstreamIP+"\n")
		d.clients[i].ID += "-outside"
		d.clients[i].Script = lookUpForever("")
	}
	d.Run(t, d.clients...)
	d.Stop(t, lab.DNSJob(nil))
	d.Server.Run(t, inWorkFolder+block(t, removingPage, "sh", "-purge"))
	for _, node := range d.Nodes {
		node.Run(t, block(t, removingPage, "sh", "rm -f"))
		rig.Eventually(t, func() error {
			if left := node.Run(t, `ss -Hlnu 'sport = :53'; find /usr/local/bin -name 'coredns*'`); left != "" {
				return fmt.Errorf("%s still has\n%s", node.Name, left)
			}
			return nil
		})
	}
	if left := d.Server.Run(t, "nomad job status; nomad var list; nomad acl policy list"); strings.Contains(left, "coredns") {
		t.Errorf("Nomad still has\n%s", left)
	}
	d.expectNoFailedLookUp(t)
}
