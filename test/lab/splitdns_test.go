//go:build lab

package lab_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// splitDNS gives a link of the node with systemd-resolved a resolver of its own, which alone has corp.example, as its primary.
func (u *untouched) splitDNS(t *testing.T) {
	const corporate = "10.0.0.4"
	node, task := u.Nodes[1], u.tasks[1]
	u.Gateway.Run(t, `ip address add "$1/24" dev switch`, corporate)
	startPrimary(t, u.Lab, "port 5353 { any; }", "{ "+corporate+"; }", `zone "example.com"`, `zone "corp.example"`)
	awaitOutput(t, "admin.example.net", func() (string, error) { return u.Gateway.Try(`dig "@$1" +short SOA corp.example`, corporate) })
	node.Resolved.Stop(t)
	// This is where it keeps what resolvectl has told it.
	node.Run(t, `mkdir -p /run/systemd/resolve/netif
		printf 'SERVERS=%s\nDOMAINS=corp.example\n' "$1" >/run/systemd/resolve/netif/$(cat /sys/class/net/eth0/ifindex)`, corporate)
	node.Resolved.Start(t)
	rig.Eventually(t, asks(node, rig.DNSAt(corporate+":53").WithTimeout(time.Second), "db.virtual.shop.nomad", u.databases[0]))

	node.WriteFile(t, "/etc/tsig.key", tsigKey)
	node.Run(t, `printf 'server %s\nupdate add node.corp.example 30 A 10.0.9.1\nsend\n' "$1" | nsupdate -v -k /etc/tsig.key`, corporate)
	rig.Must(t, task.Do(func() error {
		update := new(dns.Msg).SetUpdate("corp.example.")
		update.Insert([]dns.RR{test.A("task.corp.example. 30 A 10.0.9.2")})
		client := dns.Client{Net: "tcp", Timeout: rig.Patience, TsigSecret: map[string]string{"dns.": tsigSecret}}
		reply, _, err := client.Exchange(update.SetTsig("dns.", dns.HmacSHA256, 300, time.Now().Unix()), corporate+":53")
		if err == nil && reply.Rcode != dns.RcodeSuccess {
			return fmt.Errorf("the task's update got\n%v", reply)
		}
		return err
	}))
	for _, question := range []string{"AXFR corp.example", "A task.corp.example"} {
		if out := node.Run(t, `dig -k /etc/tsig.key "@$1" $2`, corporate, question); !strings.Contains(out, "10.0.9.2") || strings.Contains(out, "verify") {
			t.Errorf("the signed %s gave:\n%s", question, out)
		}
	}

	// What is sent to the server itself is not relayed.
	if out, err := node.Try(`printf 'server %s\nzone corp.example\nupdate add own.corp.example 30 A 10.0.9.3\nsend\n' "$1" | nsupdate -v -k /etc/tsig.key`, node.IP); err == nil || !strings.Contains(out, "NOTIMP") {
		t.Errorf("an update at the node's own address gave %v:\n%s", err, out)
	}

	node.Run(t, "ip address add 10.0.0.112/32 dev eth0")
	awaitOutput(t, "10.0.9.1", func() (string, error) { return node.Try(`dig -b 10.0.0.112 "@$1" +short node.corp.example`, corporate) })
	node.Run(t, "ip address delete 10.0.0.112/32 dev eth0")

	stub := rig.DNSAt("127.0.0.53:53").WithTimeout(rig.Patience)
	for _, pair := range [][2]string{
		{"node.corp.example", "10.0.9.1"}, {"task.corp.example", "10.0.9.2"}, {"nope.corp.example", rig.NXDomain},
		{lab.OutsideName, lab.OutsideIP}, {"db.virtual.billing.nomad", u.databases[1]},
	} {
		rig.Must(t, asks(node, stub, pair[0], pair[1])())
	}
}
