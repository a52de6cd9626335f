//go:build lab

package lab_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// consulCorefile stands for a Consul agent that still has one service.
const consulCorefile = `consul:8600 {
	hosts /dev/null {
		10.0.9.1 old.service.consul
	}
}`

func TestSystemJobInPlaceOfConsul(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{})
	first, second := l.Nodes[0], l.Nodes[1]
	l.Gateway.WriteFile(t, "/etc/consul.Corefile", consulCorefile)
	l.Gateway.Start(t, "coredns", "-conf", "/etc/consul.Corefile")

	// An archive as make dist lays it out, and no program on the nodes.
	checksum := l.Gateway.Run(t, `name=coredns-nomad_1_linux_$1; mkdir -p /var/www/$name; cp bin/coredns /var/www/$name; cd /var/www
		tar -c $name | gzip -1 >$name.tar.gz; sha256sum <$name.tar.gz`, runtime.GOARCH)
	l.Gateway.Start(t, "busybox", "httpd", "-f", "-h", "/var/www")
	for _, node := range l.Nodes {
		node.Run(t, "rm /usr/local/bin/coredns")
	}
	right, wrong := "sha256:"+strings.Fields(checksum)[0], "sha256:"+strings.Repeat("0", 64)
	checksums := map[string]string{"raw_exec": right, "exec": "arm=" + wrong + " " + runtime.GOARCH + "=" + right + " s390x=" + wrong}
	variables := []string{
		"artifact=http://" + l.Gateway.IP + "/coredns-nomad_1_linux_${attr.cpu.arch}.tar.gz",
		"consul_domain=consul", "consul_agent=" + l.Gateway.IP + ":8600",
		`hosts={"example.com" = "10.0.9.2", "mainframe.service.consul" = "10.0.9.3"}`,
	}
	shop := database(l, "shop")
	shop.Node = second
	l.Run(t, database(l, "default"), shop)

	for _, driver := range []string{"raw_exec", "exec"} {
		t.Run(driver, func(t *testing.T) {
			l.RunDNS(t, append(variables, "driver="+driver, "checksum="+checksums[driver])...)
			for name, want := range map[string][]string{
				"db.service.consul":        {first.IP, second.IP},
				"db.service.nomad":         {first.IP},
				"node2.node.consul":        {second.IP},
				"old.service.consul":       {"10.0.9.1"},
				"example.com":              {"10.0.9.2"},
				"mainframe.service.consul": {"10.0.9.3"},
				lab.OutsideName:            {lab.OutsideIP}, // below a name in hosts
			} {
				second.Await(t, name, dns.TypeA, want...)
			}
			second.Await(t, "mainframe.service.consul", dns.TypeAAAA, rig.NoData)
		})
	}

	t.Run("a damaged download costs one node, until Nomad reverts the job", func(t *testing.T) {
		damaged := latestVersion(t, l) + 1
		l.SubmitDNS(t, append(variables, "checksum="+wrong)...)
		rig.Eventually(t, func() error {
			if latestVersion(t, l) <= damaged {
				return errors.New("the job has not been reverted")
			}
			return nil
		})
		awaitLatestEverywhere(t, l, damaged, func() {})
		if allocs := allocsOfVersion(t, l, damaged); len(allocs) != 1 {
			t.Errorf("%d nodes took it", len(allocs))
		}
		for _, node := range l.Nodes {
			node.Await(t, "db.service.nomad", dns.TypeA, first.IP)
		}
	})
}

const primaryConf = `include "/etc/tsig.key";
options {
	directory "/var/lib/zones";
	listen-on port 5353 { any; };
	listen-on-v6 { none; };
	recursion no;
	notify no;
	dnssec-validation no;
};
controls {};
zone "example.com" {
	type primary;
	file "example.com";
	allow-update { key dns; };
	allow-transfer { key dns; };
};`

const (
	primaryZone = "@ 30 SOA ns.example.net. admin.example.net. 1 60 60 600 30\n@ 30 NS ns.example.net.\n"
	tsigSecret  = "dGhlIGxhYidzIG93biBrZXksIG9mIDMyIGJ5dGVzLi4="
	tsigKey     = "key \"dns\" {\n\talgorithm hmac-sha256;\n\tsecret \"" + tsigSecret + "\";\n};\n"
)

// startPrimary takes pairs of a text in primaryConf and its replacement.
func startPrimary(t *testing.T, l *lab.Lab, edits ...string) *lab.Daemon {
	t.Helper()
	l.Gateway.WriteFile(t, "/etc/tsig.key", tsigKey)
	l.Gateway.WriteFile(t, "/etc/named.conf", strings.NewReplacer(edits...).Replace(primaryConf))
	l.Gateway.WriteFile(t, "/var/lib/zones/example.com", primaryZone)
	return l.Gateway.Start(t, rig.Tool(t, "named"), "-g", "-n", "1", "-c", "/etc/named.conf")
}

func newAgentToken(t *testing.T, l *lab.Lab) *api.ACLToken {
	t.Helper()
	l.Server.Run(t, `echo 'namespace "*" { capabilities = ["read-job"] }' | nomad acl policy apply checks -`)
	token, _, err := l.API.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{"checks"}}, nil)
	rig.Must(t, err)
	return token
}

// storeSecrets runs the manual's block that holds a text.
func storeSecrets(t *testing.T, l *lab.Lab, token *api.ACLToken, key, text string) {
	t.Helper()
	l.Server.Run(t, inWorkFolder+`echo "$1" >agent.token; echo "$2" >tsig.key; `+block(t, secretsPage, "sh", text), token.SecretID, key)
}

func publishedDatabase(l *lab.Lab, label string) lab.Job {
	db := database(l, "default")
	db.Group = strings.Replace(db.Group, "service {", "service {\ntags = [\"dns.publish="+label+".example.com\"]", 1)
	return db
}

func awaitPublished(t *testing.T, l *lab.Lab, label, address string) {
	t.Helper()
	awaitOutput(t, address, func() (string, error) { return l.Gateway.Try(`dig @127.0.0.1 -p 5353 +short "$1.example.com"`, label) })
}

func TestSystemJobWithSecrets(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{})
	first, token := l.Nodes[0], newAgentToken(t, l)
	startPrimary(t, l)
	storeSecrets(t, l, token, tsigKey, "nomad var put nomad")
	db := publishedDatabase(l, "db")
	ill := database(l, "default")
	ill.ID, ill.Node = "ill", l.Nodes[1]
	l.Run(t, db, ill)

	t.Run("every driver gets the secrets, in a private file", func(t *testing.T) {
		for _, row := range [][2]string{{"docker", "root"}, {"exec", "nobody"}} {
			driver, owner := row[0], row[1]
			l.RunDNS(t, "driver="+driver, "agent=http://127.0.0.1:4646", `publish={"example.com" = ["owner east", "rfc2136 10.0.0.2:5353", "allow default *"]}`)
			path := fmt.Sprintf("/var/lib/nomad/alloc/%s/coredns/secrets/agent_token", l.Alloc(t, lab.DNSJob(first)).ID)
			awaitOutput(t, "600 "+owner+"\n"+token.SecretID, func() (string, error) { return first.Try(`stat -c '%a %U' "$1"; cat "$1"`, path) })
		}
		awaitPublished(t, l, "db", first.IP)
	})

	t.Run("with the server down, DNS starts again and follows checks", func(t *testing.T) {
		for _, node := range l.Nodes {
			node.Await(t, "db.service.nomad", dns.TypeA, first.IP, ill.Node.IP)
		}
		page := "/var/lib/nomad/alloc/" + l.Alloc(t, ill).ID + "/alloc/index.html"
		dnsAlloc := l.Alloc(t, lab.DNSJob(first)).ID
		l.Server.Nomad.Kill(t)
		first.Run(t, `kill -KILL $(ss -Hlnup 'src 127.0.0.1:53' | grep -o 'pid=[0-9]*' | cut -d = -f 2)`)
		rig.Eventually(t, func() error {
			if starts := strings.Count(l.Log(dnsAlloc), "CoreDNS-"); starts < 2 {
				return fmt.Errorf("CoreDNS has started %d times", starts)
			}
			return nil
		})
		ill.Node.Run(t, `rm "$1"`, page)
		first.Await(t, "db.service.nomad", dns.TypeA, first.IP)
	})
}

// nodesOwnUnbound lets root share its port, as it does by default.
const nodesOwnUnbound = `server:
	interface: 127.0.0.1
	so-reuseport: yes
	username: ""
	chroot: ""
	directory: ""
	pidfile: ""
	module-config: iterator
	local-data: "only.here.example. A 10.0.9.9"
forward-zone:
	name: "."
	forward-addr: ` + lab.UpstreamIP + "\n"

func TestSystemJobOnAHostNetworkAndBesideAResolver(t *testing.T) {
	t.Parallel()
	const private = `client {
		host_network "private" { cidr = "192.168.7.0/24" }
	}`
	l := lab.Start(t, lab.Options{NodeHCL: [2]string{private, private}})
	addresses := []string{"192.168.7.1", "192.168.7.2"}
	for i, node := range l.Nodes {
		node.Run(t, `ip address add "$1/24" dev eth0`, addresses[i])
		node.Nomad.Stop(t)
		node.Nomad.Start(t)
		awaitOutput(t, addresses[i], func() (string, error) { return node.Try(`nomad node status -json "$1"`, node.NodeID) })
	}
	first, second := l.Nodes[0], l.Nodes[1]
	second.WriteFile(t, "/etc/unbound.conf", nodesOwnUnbound)
	second.WriteFile(t, "/etc/resolv.conf", "nameserver 127.0.0.1\nnameserver "+lab.UpstreamIP+"\n")
	second.Start(t, rig.Tool(t, "unbound"), "-dd", "-c", "/etc/unbound.conf")
	loopback := rig.DNSAt("127.0.0.1:53")
	rig.Eventually(t, asks(second, loopback, "only.here.example", "10.0.9.9"))

	l.RunDNS(t, "host_network=private")
	for _, address := range addresses {
		awaitOutput(t, address, func() (string, error) { return first.Try(`dig "@$1" +short coredns.service.nomad`, addresses[1]) })
	}
	if listeners := first.Run(t, "ss -Hlntup | grep coredns"); strings.Contains(listeners, first.IP) {
		t.Errorf("it listens on the default address:\n%s", listeners)
	}

	t.Run("the resolver keeps 127.0.0.1, and its clients get every name", func(t *testing.T) {
		for node, want := range map[*lab.Machine]bool{first: true, second: false} {
			if listeners := node.Run(t, "ss -Hlntup src 127.0.0.1:53"); strings.Contains(listeners, "coredns") != want {
				t.Errorf("%s has:\n%s", node.Name, listeners)
			}
		}
		for _, server := range []rig.DNS{loopback, loopback.OverTCP()} {
			rig.Eventually(t, asks(second, server, "coredns.service.nomad", addresses...))
			rig.Eventually(t, asks(second, server, "only.here.example", "10.0.9.9"))
			rig.Eventually(t, asks(second, server, lab.OutsideName, lab.OutsideIP))
		}
	})

	t.Run("more memory than any node has costs one node", func(t *testing.T) {
		l.SubmitDNS(t, "host_network=private", "memory=268435456")
		running := func() error {
			allocs := allocsOfVersion(t, l, 0)
			if left := slices.DeleteFunc(allocs, func(a *api.AllocationListStub) bool { return a.ClientStatus != "running" }); len(left) != 1 {
				return fmt.Errorf("it runs on %d nodes", len(left))
			}
			return nil
		}
		rig.Eventually(t, running)
		rig.Probe(t, running).WaitForMore(t, 100)
	})
}
