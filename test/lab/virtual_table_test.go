//go:build lab

package lab_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

var revisionElement = regexp.MustCompile(`0x[0-9a-f]{8} comment "[0-9a-f-]{36}"`)

func (l *virtualLab) testListing(t *testing.T) {
	service := func(name, address, port, tags string) string {
		return serviceBlock(name, port, fmt.Sprintf("address = %q\ntags = [%s]", address, tags))
	}
	l.Run(t, lab.Job{ID: "listed", Namespace: "listed", Driver: "raw_exec", Script: lab.Idle, Group: service("db", "10.0.0.11", "7001", `"primary"`) +
		service("logs", "10.0.0.11", "7002", `"dns.port=514/udp"`) + service("logs", "10.0.0.11", "7003", `"dns.port=80"`) +
		service("logs", "10.0.0.12", "7004", `"dns.port=80", "dns.weight=2"`)})
	m := l.Server
	m.Run(t, "nft flush ruleset")
	startServer(t, l.Lab, m, "listed", "virtual")

	want := rig.ReadFile(t, "test/lab/testdata/virtual.nft")
	rig.Eventually(t, func() error {
		got := revisionElement.ReplaceAllString(m.Run(t, "nft --stateless list ruleset"), `REVISION`)
		if !slices.Equal(sortedParts(got), sortedParts(want)) {
			return fmt.Errorf("the ruleset is not that of testdata/virtual.nft:\n%s", got)
		}
		return nil
	})
}

// sortedParts returns a table's sets and chains, which nft lists in the order of their making.
func sortedParts(table string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSuffix(table, "\n}\n"), "\n\n"))
}

// testUpgrade has the last release write the table. It needs the services of testListing.
func (l *virtualLab) testUpgrade(t *testing.T) {
	m := l.Server
	m.Run(t, "nft flush ruleset")
	t.Cleanup(func() { m.Run(t, "nft flush ruleset") })
	writeCorefile(t, l.Lab, m, "listed default", "virtual")
	released := m.Start(t, rig.Released(t)+"/coredns", "-conf", "/etc/Corefile")
	db, gone := virtualAddress(t, m, "db", "default"), virtualAddress(t, m, "db", "listed")
	instances, _, err := l.API.Services().Get("db", &api.QueryOptions{Namespace: "listed"})
	rig.Must(t, err)
	_, err = l.API.Services().Delete("db", instances[0].ID, &api.WriteOptions{Namespace: "listed"})
	rig.Must(t, err)
	awaitOutput(t, "0\n", func() (string, error) { return m.Try(`nft list map ip coredns-nomad services | grep -c "$1"`, gone) })
	conn, err := dialRedis(m, db)
	rig.Must(t, err)
	defer conn.Close()
	released.Stop(t)

	m.Start(t, "coredns", "-conf", "/etc/Corefile")
	awaitMetric(t, m, `virtual_write_duration_seconds_count{kind="whole",result="ok"} 1`)
	m.Await(t, "db.virtual.listed.nomad", dns.TypeA, gone)
	rig.Must(t, checkReach(m, db, "db-default"))
	if got := identify(conn); got != "db-default" {
		t.Errorf("the open connection: %s", got)
	}
	if metrics := m.Run(t, "busybox wget -qO- http://127.0.0.1:9153/metrics | grep nomad_virtual"); strings.Contains(metrics, `result="error"`) {
		t.Errorf("the table was not taken over as it was:\n%s", metrics)
	}
}

// The client's node does not translate a segment that is out of window, and would answer it with a reset.
func (l *virtualLab) testStraySegment(t *testing.T) {
	client, server := l.Nodes[1], l.Nodes[0]
	conn, err := dialRedis(client, virtualAddress(t, client, "db", "default"))
	rig.Must(t, err)
	defer conn.Close()
	// One reply goes far ahead, and one far behind. Each is then sent again.
	for _, bits := range []string{"0x40000000", "0xc0000000"} {
		server.Run(t, `nft add table ip stray; nft add chain ip stray out '{ type filter hook postrouting priority 200; }'
			nft add rule ip stray out ct direction reply meta l4proto tcp ct reply proto-src 6379 'tcp flags & psh != 0' \
				limit rate 1/day burst 1 packets counter tcp sequence set tcp sequence ^ $1`, bits)
		if got := identify(conn); got != "db-default" {
			t.Errorf("after a segment whose number had the bits %s turned: %s", bits, got)
		}
		if listing := server.Run(t, "nft list table ip stray; nft delete table ip stray"); !strings.Contains(listing, "counter packets 1 ") {
			t.Fatalf("no segment was changed:\n%s", listing)
		}
	}
}
