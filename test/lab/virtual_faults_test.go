//go:build lab

package lab_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// These parts run CoreDNS by hand on the server's machine, where the job has none.

const tinyRange = "virtual 244.0.0.0/29"

func awaitMetric(t rig.T, m *lab.Machine, line string) {
	t.Helper()
	awaitOutput(t, "\ncoredns_nomad_"+line+"\n", func() (string, error) {
		return m.Try("echo; busybox wget -qO- http://127.0.0.1:9153/metrics | grep nomad_virtual")
	})
}

func awaitFailure(t *testing.T, m *lab.Machine, name, want string) {
	t.Helper()
	awaitOutput(t, want, func() (string, error) {
		reply, err := lookUp(m, name, dns.TypeA)
		if err != nil || reply.Rcode != dns.RcodeServerFailure || rig.ExtendedError(reply) == nil {
			return fmt.Sprint(reply), err
		}
		return "SERVFAIL: " + rig.ExtendedError(reply).ExtraText, nil
	})
}

func (l *virtualLab) testCollisions(t *testing.T) {
	// Their candidates end in 1 and 2, 1 and 2, 1 and 3, and 5 and 6.
	first, twin, rival, apart := l.tinyJob("first-2"), l.tinyJob("twin-103"), l.tinyJob("rival-19"), l.tinyJob("apart-3")
	m := l.Server
	l.Run(t, first, apart)
	server := startServer(t, l.Lab, m, "tiny", tinyRange)
	m.Await(t, "first-2.virtual.tiny.nomad", dns.TypeA, "244.0.0.1")

	l.Run(t, twin)
	l.Run(t, rival)
	m.Await(t, "rival-19.virtual.tiny.nomad", dns.TypeA, "244.0.0.3")
	awaitFailure(t, m, "twin-103.virtual.tiny.nomad", "SERVFAIL: the range of virtual addresses is too full")
	awaitWhy(t, m, "twin-103.virtual.tiny.nomad", "244.0.0.1 and 244.0.0.2")
	awaitMetric(t, m, `virtual_services{cluster="home",state="no_address"} 1`)
	server.WaitForLog(t, `"twin-103"`, "To fix: give virtual a larger range")
	m.Await(t, "twin-103.service.tiny.nomad", dns.TypeA, l.Nodes[0].IP)
	m.Await(t, "first-2.virtual.tiny.nomad", dns.TypeA, "244.0.0.1")
	expectRange := func(want ...string) {
		t.Helper()
		for n, who := range want {
			awaitReach(t, m, fmt.Sprint("244.0.0.", n), who)
		}
	}
	expectRange(refused, "first-2-tiny", refused, "rival-19-tiny", refused, "apart-3-tiny", refused, refused)

	// Clients of the first still have its address, so nobody gets it, even after a restart.
	l.Stop(t, rival)
	l.Stop(t, first)
	m.Await(t, "twin-103.virtual.tiny.nomad", dns.TypeA, "244.0.0.2")
	revision := tableRevision(t, m)
	server.Kill(t)
	server.Start(t)
	awaitTakeover(t, m, revision)
	expectRange(refused, refused, "twin-103-tiny", refused, refused, "apart-3-tiny", refused, refused)
}

func (l *virtualLab) tinyJob(name string) lab.Job {
	return lab.Job{
		ID: name, Namespace: "tiny", Node: l.Nodes[0], Driver: "raw_exec",
		Script: "exec " + redisServer + name + "-tiny --port $NOMAD_PORT_main",
		Group:  "network {\nport \"main\" {}\n}\n" + serviceBlock(name, "main", ""),
	}
}

func (l *virtualLab) testUnwritableRules(t *testing.T) {
	m := l.Server
	writeCorefile(t, l.Lab, m, "shop", "virtual")
	out, err := m.Try("setpriv --bounding-set=-net_admin coredns -conf /etc/Corefile")
	if err == nil || !strings.Contains(out, "virtual needs the capability CAP_NET_ADMIN") {
		t.Errorf("a start without the capability: %v\n%s", err, out)
	}

	// Only its owner may change a table that has one, and the table goes when the owner does.
	m.WriteFile(t, "/run/owner.nft", "add table ip coredns-nomad\ndelete table ip coredns-nomad\nadd table ip coredns-nomad { flags owner; }\n")
	owner := m.Start(t, "sh", "-c", "tail -f /run/owner.nft | nft --interactive")
	awaitOutput(t, "flags owner", func() (string, error) { return m.Try("nft list ruleset") })
	server := startServer(t, l.Lab, m, "shop", "virtual")
	server.WaitForLog(t, "Cannot write the rules of virtual addresses", "not permitted")
	m.Await(t, "db.service.shop.nomad", dns.TypeA, l.Nodes[0].IP)
	awaitFailure(t, m, "db.virtual.shop.nomad", "SERVFAIL: the rules for virtual addresses cannot be written")
	awaitWhy(t, m, "db.virtual.shop.nomad", "not permitted")
	awaitMetric(t, m, `virtual_rules_failing{cluster="home"} 1`)

	owner.Kill(t)
	awaitReach(t, m, virtualAddress(t, m, "db", "shop"), "db-shop")
	awaitMetric(t, m, `virtual_rules_failing{cluster="home"} 0`)
	awaitMetric(t, m, `virtual_unread_allocations{cluster="home"} 0`)
}

func (l *virtualLab) testRemoval(t *testing.T) {
	m := l.Server
	m.Run(t, "iptables -A INPUT -p tcp --dport 9 -j DROP")
	theirs := otherTables(t, m)
	awaitTables := func(want string) {
		t.Helper()
		awaitOutput(t, "["+want+"]", func() (string, error) { return m.Try(`echo "[$(nft list tables | cut -d ' ' -f 3 | sort | xargs)]"`) })
	}
	server := startServer(t, l.Lab, m, "shop", "virtual")
	address := virtualAddress(t, m, "db", "shop")
	reload := func(options string) {
		t.Helper()
		writeCorefile(t, l.Lab, m, "shop", options)
		server.ClearLog()
		server.Signal(t, syscall.SIGUSR1)
		server.WaitForLog(t, "Reloading complete")
	}
	revision := tableRevision(t, m)
	reload("virtual\nttl 9")
	m.Await(t, "db.virtual.shop.nomad", dns.TypeA, address)
	awaitTakeover(t, m, revision)
	reload("")
	awaitTables("filter")
	reload("virtual")
	awaitReach(t, m, virtualAddress(t, m, "db", "shop"), "db-shop")

	server.Stop(t)
	rig.Must(t, checkReach(m, address, "db-shop"))
	startServer(t, l.Lab, m, "shop", "")
	awaitTables("filter")
	if after := otherTables(t, m); after != theirs {
		t.Errorf("the other tables were\n%s\nand are\n%s", theirs, after)
	}
}

// awaitTakeover waits until the table has been written since it had a revision.
func awaitTakeover(t *testing.T, m *lab.Machine, revision string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if tableRevision(t, m) == revision {
			return fmt.Errorf("on %s, nothing has taken the table over", m.Name)
		}
		return nil
	})
}
