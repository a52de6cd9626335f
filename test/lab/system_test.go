//go:build lab

package lab_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const systemJobPage, withoutCapturePage = "docs/system-job.md", "docs/without-capture.md"

// inWorkFolder starts a script in a folder of the machine that looks like a checkout, and may be written to.
const inWorkFolder = `mkdir -p /run/work; ln -sf "$PWD/bin" "$PWD/deploy" /run/work; cd /run/work; `

// setUpNodes points the nodes at the job as the manual says, which is written for the first node.
func setUpNodes(t *testing.T, l *lab.Lab, moreLines string) {
	t.Helper()
	for i, node := range l.Nodes {
		forNode := strings.NewReplacer(l.Nodes[0].IP, node.IP, l.Nodes[1].IP, l.Nodes[1-i].IP)
		node.WriteFile(t, "/etc/resolv.conf", forNode.Replace(block(t, withoutCapturePage, "txt", "nameserver"))+moreLines)
	}
}

// lookUpForever prints a line for each look-up of these names and of an outside one, by glibc.
func lookUpForever(names string) string {
	return `trap exit TERM; while :; do for name in ` + names + ` ` + lab.OutsideName + `; do
	if getent ahostsv4 $name >/dev/null; then echo found; else echo FAILED $name; fi; done; sleep 0.1; done`
}

// database is the service db on the first node. It passes its check while it has /alloc/index.html.
func database(l *lab.Lab, namespace string) lab.Job {
	return lab.Job{
		ID: "db", Namespace: namespace, Node: l.Nodes[0], Config: `ports = ["http"]`,
		Script: `echo ` + namespace + ` >/alloc/index.html; httpd -p 80 -h /alloc; ` + lab.Idle,
		Group: `network {
			port "http" { to = 80 }
		}
		service {
			provider = "nomad"
			name     = "db"
			port     = "http"
			check {
				type     = "http"
				path     = "/index.html"
				interval = "1s"
				timeout  = "5s"
			}
		}`,
	}
}

func TestSystemJobAsTheManualSaysIt(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{})
	first, second := l.Nodes[0], l.Nodes[1]
	l.Server.Run(t, inWorkFolder+block(t, systemJobPage, "sh", "acl policy apply"))
	setUpNodes(t, l, "")

	script := lookUpForever("db.service.nomad")
	clients := []lab.Job{
		{ID: "host", Driver: "raw_exec", Node: first, Script: script},
		{ID: "docker", Node: first, Script: script},
		{ID: "docker-bridge", Node: second, Script: script, Group: onBridge},
		{ID: "exec-bridge", Driver: "exec", Node: second, Script: script, Group: onBridge},
	}
	l.Run(t, database(l, "default"))
	for _, node := range l.Nodes {
		node.Await(t, "db.service.nomad", dns.TypeA, first.IP)
	}
	l.Run(t, clients...)

	t.Run("no look-up fails while the job goes through every driver, and each can capture", func(t *testing.T) {
		for _, driver := range []string{"docker", "raw_exec", "exec"} {
			l.RunDNS(t, "driver="+driver, "capture=true", "virtual=false", `upstreams=["`+lab.UpstreamIP+`"]`)
			for _, client := range clients[1:] {
				rig.Eventually(t, asks(l.Task(t, client), resolver, "db", first.IP))
			}
			for _, node := range l.Nodes {
				if log := l.Log(l.Alloc(t, lab.DNSJob(node)).ID); !strings.Contains(log, "from the state file") {
					t.Errorf("with %s, %s did not inherit the state:\n%s", driver, node.Name, log)
				}
			}
		}
		for _, client := range clients {
			log := l.Log(l.Alloc(t, client).ID)
			found, failed := strings.Count(log, "found"), strings.Count(log, "FAILED")
			t.Logf("%s: %d look-ups, %d failed", client.ID, found+failed, failed)
			if failed > 0 || found < 20 {
				t.Errorf("%s: %d look-ups succeeded and %d failed", client.ID, found, failed)
			}
		}
	})
	for _, client := range clients {
		l.Stop(t, client)
	}

	t.Run("a group's dns block gives it its own namespace", func(t *testing.T) {
		l.RunDNS(t, "capture=false", `upstreams=["`+lab.UpstreamIP+`"]`)
		shop := database(l, "shop")
		shop.Node = second
		app := lab.Job{ID: "app", Namespace: "shop", Node: first, Script: lab.Idle,
			Group: "network {\nmode = \"bridge\"\n" + block(t, withoutCapturePage, "hcl", "searches") + "}"}
		l.Run(t, shop, app)
		awaitOutput(t, "nameserver "+first.IP+"\n", func() (string, error) { return l.Exec(t, app, "cat /etc/resolv.conf") })
		awaitOutput(t, "shop", func() (string, error) { return l.Exec(t, app, "wget -qO- http://db/") })
	})

	t.Run("a check that fails on one node shows on the other, with the reason", func(t *testing.T) {
		page := "/var/lib/nomad/alloc/" + l.Alloc(t, database(l, "default")).ID + "/alloc/index.html"
		first.Run(t, `mv "$1" "$1.away"`, page)
		second.Await(t, "db.service.nomad", dns.TypeA, rig.NXDomain)
		why := second.Run(t, "dig @127.0.0.1 +tcp +short TXT _why.db.service.nomad")
		if why = strings.ReplaceAll(why, `" "`, ""); !strings.Contains(why, "says node "+first.Name) || !strings.Contains(why, "'db' check") {
			t.Errorf("want the node and the check, got %s", why)
		}
		first.Run(t, `mv "$1.away" "$1"`, page)
		for _, node := range l.Nodes {
			node.Await(t, "db.service.nomad", dns.TypeA, first.IP)
		}
	})

	t.Run("nslookup takes the first server's answer", func(t *testing.T) {
		if out := first.Run(t, "nslookup db.service.nomad"); !strings.Contains(out, "Address: "+first.IP+"\n") || strings.Contains(out, "recursion not available") {
			t.Error(out)
		}
	})

	t.Run("explains itself to loopback only", func(t *testing.T) {
		awaitOutput(t, "current", func() (string, error) { return first.Try("dig @127.0.0.1 +short TXT _status.nomad") })
		if out := l.Gateway.Run(t, `dig "@$1" +short TXT _status.nomad`, first.IP); out != "" {
			t.Errorf("another machine got %q", out)
		}
	})

	t.Run("answers link-local and shared addresses, and refuses public ones", func(t *testing.T) {
		for source, want := range map[string]string{"169.254.1.1": "NOERROR", "100.64.0.1": "NOERROR", "198.51.100.1": "REFUSED"} {
			l.Gateway.Run(t, `ip address add "$1/32" dev switch`, source)
			for _, name := range []string{"db.service.nomad", lab.OutsideName} {
				if out := l.Gateway.Run(t, `dig -b "$1" "@$2" "$3"`, source, first.IP, name); !strings.Contains(out, "status: "+want) {
					t.Errorf("%s from %s: want %s, got\n%s", name, source, want, out)
				}
			}
		}
	})

	t.Run("deploy/haproxy.cfg fits it", func(t *testing.T) {
		second.WriteFile(t, "/etc/haproxy.cfg", rig.Sample(t, "deploy/haproxy.cfg", "_web._tcp", "_db._tcp"))
		second.Start(t, "haproxy", "-db", "-f", "/etc/haproxy.cfg")
		awaitOutput(t, "default", func() (string, error) { return second.Try("busybox wget -qO- http://127.0.0.1:8080/") })
	})

	t.Run("a flood for a silent upstream does not end nomad.", func(t *testing.T) { floodSilentUpstream(t, l, first) })

	t.Run("Prometheus sees both nodes, and a dead server from the one that is left", func(t *testing.T) {
		first.Start(t, "prometheus", "--config.file", rig.RepoPath(t, "deploy/prometheus.yml"),
			"--storage.tsdb.path", "/var/lib/metrics", "--web.listen-address", net.JoinHostPort(first.IP, "9090"))
		query := func(expression string) func() (string, error) {
			return func() (string, error) {
				return first.Try(`promtool query instant "http://$1:9090" "$2"`, first.IP, expression)
			}
		}
		for _, node := range l.Nodes {
			awaitOutput(t, "=> 1", query(fmt.Sprintf(`coredns_nomad_cluster_state{instance=%q, state="current"}`, node.IP)))
		}
		const alert = `ALERTS{alertname="NomadDNSNodeWithoutDNS"}`
		l.Server.Run(t, `nomad alloc signal -s SIGSTOP "$1"`, l.Alloc(t, lab.DNSJob(second)).ID)
		awaitOutput(t, second.NodeID, query(alert))
	})
}
