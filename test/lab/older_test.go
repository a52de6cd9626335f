//go:build lab

package lab_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const olderJob = "deploy/coredns"

func TestOlderJob(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{})
	node := l.Nodes[0]
	everyNode := []string{l.Nodes[0].IP, l.Nodes[1].IP}
	run := func(t *testing.T, variables ...string) {
		t.Helper()
		l.SubmitDNSFrom(t, olderJob, variables...)
		l.AwaitDeployment(t, lab.DNSJob(nil), api.DeploymentStatusSuccessful)
	}

	t.Run("a query over TCP passes a poller that drops packets", func(t *testing.T) {
		const poller = lab.UpstreamIP + ":8653"
		l.Gateway.Run(t, `nft 'table ip poller { chain input { type filter hook input priority 0; th dport 8653 drop; }; }'`)
		run(t, fmt.Sprintf("pollers=[%q]", poller))
		rig.Must(t, node.Do(func() error {
			return rig.DNSAt(net.JoinHostPort(node.IP, "53")).OverTCP().Check("coredns.service.nomad", dns.TypeA, everyNode...)
		}))
	})

	t.Run("a flood for a silent upstream does not end nomad.", func(t *testing.T) {
		run(t, "driver=exec") // which holds the task to its memory
		floodSilentUpstream(t, l, node)
	})

	t.Run("the step in the manual replaces it in place", func(t *testing.T) {
		before := l.Alloc(t, lab.DNSJob(node))
		awaitFile(t, node, "/var/lib/nomad/alloc/"+before.ID+"/alloc/data/nomad.state")
		l.Server.Run(t, block(t, "docs/older-jobs.md", "sh", "system.nomad.hcl"))
		l.AwaitDeployment(t, lab.DNSJob(nil), api.DeploymentStatusSuccessful)
		node.Await(t, "node2.node.nomad", dns.TypeA, l.Nodes[1].IP)
		if log := l.Log(l.Alloc(t, lab.DNSJob(node)).ID); !strings.Contains(log, "from the state file") {
			t.Errorf("the new job did not start from the older one's state:\n%s", log)
		}
	})
}
