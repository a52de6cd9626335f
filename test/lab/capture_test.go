//go:build lab

package lab_test

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const onBridge = `network { mode = "bridge" }`

// namespaceServer is the service db, which tells its namespace over HTTP on its usual port.
func namespaceServer(namespace string, node *lab.Machine) lab.Job {
	return lab.Job{
		ID: "db", Namespace: namespace, Node: node, Config: `ports = ["db"]`,
		Script: `echo $NOMAD_NAMESPACE >/alloc/index.html; httpd -p 5432 -h /alloc; ` + lab.Idle,
		Group:  "network {\nport \"db\" { to = 5432 }\n}\nservice {\nprovider = \"nomad\"\nname = \"db\"\nport = \"db\"\n}",
	}
}

// reachDatabase begins with a look-up, and prints whose db each resolver library has led to.
var reachDatabase = `for client in ` + strings.Join(lab.LookupClients, " ") + `; do wget -qO- http://$($client A db):5432/; done 2>&1; echo done; ` + lab.Idle

// resolver asks the nodes' own resolver, as a client that nobody has edited.
var resolver = rig.DNSAt(net.JoinHostPort(lab.UpstreamIP, "53")).WithTimeout(time.Second)

// resolverOverTCP is for a single try.
var resolverOverTCP = resolver.WithTimeout(rig.Patience).OverTCP()

func asks(client *lab.Machine, server rig.DNS, name string, want ...string) func() error {
	return func() error {
		if err := client.Do(func() error { return server.Check(name, dns.TypeA, want...) }); err != nil {
			return fmt.Errorf("from %s: %w", client.Name, err)
		}
		return nil
	}
}

// untouched is a cluster with the job's defaults, on nodes that nobody has set up.
type untouched struct {
	*lab.Lab
	// tasks has one on each node, and databases the address of its namespace's db.
	tasks     [2]*lab.Machine
	databases [2]string
}

func TestTwoCommandsAndNoEdits(t *testing.T) {
	t.Parallel()
	u := &untouched{Lab: lab.Start(t, lab.Options{LookupClients: true, Nodes: [2]lab.NodeOptions{
		{Resolver: lab.UpstreamOnly, Podman: true}, {Resolver: lab.SystemdResolved, Podman: true},
	}})}
	plain, resolved := u.Nodes[0], u.Nodes[1]
	before := outsideAnswers(t, plain)
	resolved.Run(t, "lookup-go A db.virtual.shop.nomad | grep NXDOMAIN") // systemd-resolved keeps that.
	u.Server.Run(t, block(t, "README.md", "sh", "acl policy apply"))
	u.Run(t, namespaceServer("shop", plain), namespaceServer("billing", resolved), namespaceServer("default", plain))
	for _, node := range u.Nodes {
		for _, namespace := range []string{"billing", "shop"} {
			virtualAddress(t, node, "db", namespace)
		}
	}
	u.databases = [2]string{virtualAddress(t, plain, "db", "shop"), virtualAddress(t, plain, "db", "billing")}

	var clients []lab.Job
	for i, node := range u.Nodes {
		own, other := []string{"shop", "billing"}[i], []string{"billing", "shop"}[i]
		clients = append(clients,
			lab.Job{ID: "bridge", Namespace: own, Node: node, Script: reachDatabase, Group: onBridge},
			lab.Job{ID: "docker", Namespace: other, Node: node, Script: reachDatabase},
			lab.Job{ID: "podman", Namespace: own, Node: node, Script: reachDatabase, Driver: "podman"})
	}
	u.expectOwnDatabase(t, clients...)
	u.tasks = [2]*lab.Machine{u.Task(t, clients[0]), u.Task(t, clients[3])}

	t.Run("a task that inherits an address gets its own namespace", func(t *testing.T) {
		address := func(job lab.Job) string {
			out, err := u.Exec(t, job, "hostname -i")
			rig.Must(t, err)
			return out
		}
		former, heir := clients[1], clients[1]
		inherited := address(former)
		u.Stop(t, former)
		heir.ID, heir.Namespace = "heir", "shop"
		if u.expectOwnDatabase(t, heir); address(heir) != inherited {
			t.Errorf("the heir has %s, and not %s", address(heir), inherited)
		}
	})

	t.Run("the node's network gets full names, and no guess for a short one", func(t *testing.T) {
		for i, node := range u.Nodes {
			for _, client := range lab.LookupClients {
				if out := node.Run(t, `$1 A db.virtual.shop.nomad; $1 A db || echo NXDOMAIN`, client); !strings.HasPrefix(out, u.databases[0]+"\n") || !strings.HasSuffix(out, "NXDOMAIN\n") {
					t.Errorf("%s on %s printed %q", client, node.Name, out)
				}
			}
			rig.Must(t, asks(node, resolverOverTCP, "db", rig.NXDomain)())
			rig.Must(t, asks(node, resolverOverTCP, "db.virtual.billing.nomad", u.databases[1])())
			rig.Must(t, asks(u.tasks[i], resolverOverTCP, "db", u.databases[i])())
		}
	})

	t.Run("a task can ask why, and an operator needs no SSH", func(t *testing.T) {
		why := func(name string) (text string) {
			rig.Must(t, u.tasks[0].Do(func() error {
				reply, err := resolverOverTCP.Lookup("_why."+name, dns.TypeTXT)
				text = fmt.Sprint(reply)
				return err
			}))
			return text
		}
		if own := why("db"); !strings.Contains(own, "namespace=shop") || !strings.Contains(own, "node="+plain.Name) || strings.Contains(own, "billing") {
			t.Errorf("_why.db gives:\n%s", own)
		}
		if other := why("db.service.billing.nomad"); !strings.Contains(other, "REFUSED") {
			t.Errorf("another namespace's name gives:\n%s", other)
		}
		out := u.Server.Run(t, block(t, "docs/status.md", "sh", "alloc exec"))
		for _, want := range []string{"No service matches", "address=" + u.databases[0], "Servers", "2 on "} {
			if !strings.Contains(out, want) {
				t.Errorf("no %q in:\n%s", want, out)
			}
		}
	})

	t.Run("outside names get the answers that they got before", func(t *testing.T) {
		for _, client := range []*lab.Machine{plain, resolved, u.tasks[0], u.tasks[1]} {
			if got := outsideAnswers(t, client); !slices.Equal(got, before) {
				t.Errorf("%s got %q, want %q", client.Name, got, before)
			}
		}
	})

	t.Run("an update of a zone goes to the resolver itself", func(t *testing.T) {
		u.Upstream.Freeze(t)
		defer u.Upstream.Thaw(t)
		err := plain.Do(func() error {
			_, err := resolver.Exchange(new(dns.Msg).SetUpdate("example.com."))
			return err
		})
		if err == nil {
			t.Error("another has replied")
		}
	})

	t.Run("nft can load the rules that it has listed", func(t *testing.T) {
		listing := plain.Run(t, "nft list table ip coredns-nomad-capture")
		u.Gateway.Run(t, `echo "$1" | unshare --net nft -f -`, listing)
	})

	t.Run("no look-up fails while the job is updated", func(t *testing.T) { u.update(t) })

	t.Run("the log of queries names the asker", func(t *testing.T) {
		awaitOutput(t, " shop bridge\n", func() (string, error) {
			return u.Log(u.Alloc(t, lab.DNSJob(plain)).ID), asks(u.tasks[0], resolver, "db", u.databases[0])()
		})
	})

	t.Run("the node gets the short names of host_namespace", func(t *testing.T) {
		awaitOutput(t, u.databases[1], func() (string, error) { return plain.Try("lookup-glibc A db") })
	})

	t.Run("a resolver that the node gains is captured", func(t *testing.T) {
		gained := asks(u.tasks[0], rig.DNSAt("10.0.0.3:53").WithTimeout(time.Second), "db", u.databases[0])
		rig.Probe(t, asks(u.tasks[0], resolver.WithTimeout(rig.Patience), "db", u.databases[0]))
		u.Gateway.Run(t, "ip address add 10.0.0.3/24 dev switch")
		plain.Run(t, "echo nameserver 10.0.0.3 >>/etc/resolv.conf")
		rig.Eventually(t, gained)
		plain.WriteFile(t, "/etc/resolv.conf", "nameserver "+lab.UpstreamIP+"\n")
	})

	t.Run("with split DNS, each resolver gets its own names, updates and transfers", func(t *testing.T) { u.splitDNS(t) })

	t.Run("short names outlive a restart while the servers are down", func(t *testing.T) {
		server := u.Alloc(t, lab.DNSJob(plain)).ID
		u.Server.Nomad.Stop(t)
		defer u.Server.Nomad.Start(t)
		starts := strings.Count(u.Log(server), "CoreDNS-")
		signalDNS(t, plain, "TERM")
		rig.Eventually(t, func() error {
			if strings.Count(u.Log(server), "CoreDNS-") == starts {
				return errors.New("it has not started again")
			}
			return asks(u.tasks[0], resolver, "db", u.databases[0])()
		})
	})

	t.Run("outside names come back after a kill and a freeze", func(t *testing.T) {
		sockets := [2]func(string, string) func() error{oneSocket(t, u.tasks[0]), oneSocket(t, u.tasks[1])}
		for i, socket := range sockets {
			rig.Eventually(t, socket("db", u.databases[i]))
		}
		u.expectOutsideNamesBack(t)
		plain.Nomad.Freeze(t) // Or it would start the task again.
		signalDNS(t, plain, "KILL")
		signalDNS(t, resolved, "STOP")
		for _, socket := range sockets {
			rig.Eventually(t, socket("db", rig.NXDomain))
		}
		plain.Nomad.Thaw(t)
		signalDNS(t, resolved, "CONT")
		for i, socket := range sockets {
			rig.Eventually(t, socket("db", u.databases[i]))
		}
	})

	t.Run("and behind a firewall, and after a stop", func(t *testing.T) {
		u.expectOutsideNamesBack(t)
		server, other := u.Alloc(t, lab.DNSJob(resolved)).ID, u.Alloc(t, lab.DNSJob(plain)).ID
		resolved.StartFirewall(t, lab.UFW)
		rig.Eventually(t, asks(u.tasks[1], resolver, "db", rig.NXDomain))
		awaitMetricOfJob(t, resolved, `capture_state{cluster="home",state="blocked"} 1`)
		advice := regexp.MustCompile(`ufw allow in on "nomad" .*`).FindString(u.Log(server))
		if advice == "" {
			t.Fatalf("the log has no advice:\n%s", u.Log(server))
		}
		resolved.Run(t, advice)
		rig.Eventually(t, asks(u.tasks[1], resolver, "db", u.databases[1]))

		u.Server.Run(t, "nomad job stop -detach coredns")
		for _, task := range u.tasks {
			rig.Eventually(t, asks(task, resolver, "db", rig.NXDomain))
		}
		awaitOutput(t, "No server will follow", func() (string, error) { return u.Log(server) + u.Log(other), nil })
	})
}

var podmanLogPrefix = regexp.MustCompile(`(?m)^\S+ stdout F `)

func (u *untouched) expectOwnDatabase(t *testing.T, clients ...lab.Job) {
	t.Helper()
	u.Run(t, clients...)
	for _, client := range clients {
		alloc := u.Alloc(t, client).ID
		awaitOutput(t, "done", func() (string, error) { return u.Log(alloc), nil })
		if got, want := podmanLogPrefix.ReplaceAllString(u.Log(alloc), ""), strings.Repeat(client.Namespace+"\n", len(lab.LookupClients))+"done\n"; got != want {
			t.Errorf("%s on %s printed %q, want %q", client.ID, client.Node.Name, got, want)
		}
	}
}

func outsideAnswers(t *testing.T, client *lab.Machine) (answers []string) {
	t.Helper()
	for _, server := range []rig.DNS{resolver.WithTimeout(rig.Patience), resolver.WithTimeout(rig.Patience).OverTCP()} {
		for _, name := range []string{lab.OutsideName, "nope.example.org", "printer", "db.shop"} {
			for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeMX} {
				rig.Must(t, client.Do(func() error {
					reply, err := server.Lookup(name, qtype)
					if err == nil {
						answers = append(answers, fmt.Sprint(name, qtype, rig.Outcome(reply)))
					}
					return err
				}))
			}
		}
	}
	return answers
}

// update has clients that wait as glibc does: a query may get no reply for a while, but never a wrong one.
func (u *untouched) update(t *testing.T) {
	patiently := func(check func() error) func() error {
		return func() error {
			for began := time.Now(); ; {
				err := check()
				if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() || time.Since(began) > 10*time.Second {
					return err
				}
			}
		}
	}
	for i, task := range u.tasks {
		rig.Probe(t, patiently(asks(task, resolver, "db", u.databases[i])))
		rig.Probe(t, patiently(asks(task, resolver, "db.virtual.shop.nomad", u.databases[0])))
		rig.Probe(t, patiently(asks(u.Nodes[i], resolver, lab.OutsideName, lab.OutsideIP)))
	}
	first, second := u.Alloc(t, lab.DNSJob(u.Nodes[0])).ID, u.Alloc(t, lab.DNSJob(u.Nodes[1])).ID
	if plan, _ := u.Server.Try(`nomad job plan -var log_queries=true deploy/system.nomad.hcl`); !strings.Contains(plan, "All tasks successfully allocated") {
		t.Errorf("the plan is:\n%s", plan)
	}
	u.RunDNS(t, "log_queries=true", "host_namespace=billing")
	// On a busy machine, one may reply too late for that.
	if logs := u.Log(first) + u.Log(second); !strings.Contains(logs, "go to the peer at ") || strings.Contains(logs, "No server will follow") {
		t.Errorf("no peer stood in, or a server let go:\n%s", logs)
	}
}

func (u *untouched) expectOutsideNamesBack(t *testing.T) {
	t.Helper()
	for _, task := range u.tasks {
		rig.ProbeOutages(t, "the outside name on "+task.Name, 15*time.Second, asks(task, resolver, lab.OutsideName, lab.OutsideIP))
	}
}

// oneSocket asks as NGINX does, always from the same port.
func oneSocket(t *testing.T, client *lab.Machine) func(name, want string) func() error {
	socket, err := client.Dial(t.Context(), "udp", resolver.Addr)
	rig.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return func(name, want string) func() error {
		return func() error {
			reply, _, err := (&dns.Client{Timeout: 300 * time.Millisecond}).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA), &dns.Conn{Conn: socket})
			if err == nil && rig.Outcome(reply)[0] != want {
				return fmt.Errorf("%s got %q, want %q", client.Name, rig.Outcome(reply), want)
			}
			return err
		}
	}
}

// findDNS sets $pid to that of the job's server on a node.
const findDNS = `pid=$(ss -Hlnup 'sport = :53' | sed -n 's/.*"coredns",pid=\([0-9]*\).*/\1/p' | head -n 1); `

func signalDNS(t *testing.T, node *lab.Machine, signal string) {
	t.Helper()
	node.Run(t, findDNS+`kill -s "$1" "$pid"`, signal)
}

func awaitMetricOfJob(t *testing.T, node *lab.Machine, want string) {
	t.Helper()
	awaitOutput(t, want, func() (string, error) {
		return node.Try(findDNS + `busybox wget -qO- "http://$(tr '\0' '\n' </proc/$pid/environ | sed -n s/^NOMAD_ADDR_metrics=//p)/metrics"`)
	})
}
