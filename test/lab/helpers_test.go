//go:build lab

package lab_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// block returns the first fenced block of a page that is in a language and holds a text.
func block(t *testing.T, page, language, text string) string {
	t.Helper()
	for _, block := range rig.ReadPage(t, page).Blocks {
		if block.Language == language && strings.Contains(block.Text, text) {
			return block.Text
		}
	}
	t.Fatalf("%s has no %s block with %q", page, language, text)
	return ""
}

func awaitFile(t *testing.T, m *lab.Machine, path string) {
	t.Helper()
	rig.Eventually(t, func() error {
		_, err := os.Stat(m.Path(path))
		return err
	})
}

// floodSilentUpstream asks a node for 5,000 outside names a second while the upstream is
// frozen. The node must refuse the excess, and the same process answer Nomad's names afterwards.
func floodSilentUpstream(t *testing.T, l *lab.Lab, node *lab.Machine) {
	t.Helper()
	const seconds, perTick, tick = 8, 50, 10 * time.Millisecond
	answers := func() error { return node.Check("coredns.service.nomad", dns.TypeA, l.Nodes[0].IP, l.Nodes[1].IP) }
	rig.Eventually(t, answers)
	l.Upstream.Freeze(t)
	defer l.Upstream.Thaw(t)
	conn, err := l.Gateway.Dial(t.Context(), "udp", net.JoinHostPort(node.IP, "53"))
	rig.Must(t, err)
	defer conn.Close()

	refused := make(chan bool, 1)
	go func() { refused <- awaitRefusal(&dns.Conn{Conn: conn}) }()

	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for i := range seconds * perTick * int(time.Second/tick) {
		if i%perTick == 0 {
			<-ticker.C
		}
		query, err := new(dns.Msg).SetQuestion(fmt.Sprintf("n%d.example.net.", i), dns.TypeA).Pack()
		rig.Must(t, err)
		if _, err := conn.Write(query); err != nil {
			t.Fatalf("the port was closed after %d queries: %v", i, err)
		}
	}
	rig.Must(t, conn.SetReadDeadline(time.Now()))
	if !<-refused {
		t.Errorf("no query was refused, so nothing bounds those that wait")
	}
	rig.Eventually(t, answers) // A full socket may lose a query.
	if starts := strings.Count(l.Log(l.Alloc(t, lab.DNSJob(node)).ID), "CoreDNS-"); starts != 1 {
		t.Errorf("CoreDNS has started %d times", starts)
	}
}

// awaitRefusal reads replies until one is REFUSED, or the connection fails.
func awaitRefusal(conn *dns.Conn) bool {
	for {
		reply, err := conn.ReadMsg()
		if err != nil || reply.Rcode == dns.RcodeRefused {
			return err == nil
		}
	}
}
