//go:build lab

package lab_test

import (
	"fmt"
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
	checksum := l.Gateway.Run(t, `name=coredns-nomad_1_linux_amd64; mkdir -p /var/www/$name; cp bin/coredns /var/www/$name; cd /var/www
		tar -c $name | gzip -1 >$name.tar.gz; sha256sum <$name.tar.gz`)
	l.Gateway.Start(t, "busybox", "httpd", "-f", "-h", "/var/www")
	for _, node := range l.Nodes {
		node.Run(t, "rm /usr/local/bin/coredns")
	}
	variables := []string{
		"artifact=http://" + l.Gateway.IP + "/coredns-nomad_1_linux_amd64.tar.gz", "checksum=sha256:" + strings.Fields(checksum)[0],
		"consul_domain=consul", "consul_agent=" + l.Gateway.IP + ":8600",
		`hosts={"example.com" = "10.0.9.2", "mainframe.service.consul" = "10.0.9.3"}`,
	}
	shop := database(l, "shop")
	shop.Node = second
	l.Run(t, database(l, "default"), shop)

	for _, driver := range []string{"raw_exec", "exec"} {
		t.Run(driver, func(t *testing.T) {
			l.RunDNS(t, append(variables, "driver="+driver)...)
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
	tsigKey     = "key \"dns\" {\n\talgorithm hmac-sha256;\n\tsecret \"dGhlIGxhYidzIG93biBrZXksIG9mIDMyIGJ5dGVzLi4=\";\n};\n"
)

func TestSystemJobWithSecrets(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{})
	first := l.Nodes[0]
	l.Gateway.WriteFile(t, "/etc/tsig.key", tsigKey)
	l.Gateway.WriteFile(t, "/etc/named.conf", primaryConf)
	l.Gateway.WriteFile(t, "/var/lib/zones/example.com", primaryZone)
	l.Gateway.Start(t, rig.Tool(t, "named"), "-g", "-n", "1", "-c", "/etc/named.conf")
	l.Server.WriteFile(t, "/run/tsig.key", tsigKey)
	l.Server.Run(t, `nomad acl policy apply -namespace default -job coredns coredns deploy/system.policy.hcl
		echo 'namespace "*" { capabilities = ["read-job"] }' | nomad acl policy apply checks -`)
	token, _, err := l.API.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{"checks"}}, nil)
	rig.Must(t, err)

	commands := block(t, systemJobPage, "sh", "nomad var put")
	l.Server.Run(t, `ln -s "$PWD/deploy" /run/; cd /run; TOKEN=$1; `+commands, token.SecretID)
	db := database(l, "default")
	db.Group = strings.Replace(db.Group, "service {", "service {\ntags = [\"dns.publish=db.example.com\"]", 1)
	ill := database(l, "default")
	ill.ID, ill.Node = "ill", l.Nodes[1]
	l.Run(t, db, ill)

	t.Run("publishes with the key from the variable", func(t *testing.T) {
		awaitOutput(t, first.IP, func() (string, error) { return l.Gateway.Try("dig @127.0.0.1 -p 5353 +short db.example.com") })
	})

	t.Run("every driver gets the secrets, in a private file", func(t *testing.T) {
		for _, driver := range []string{"docker", "exec"} {
			l.RunDNS(t, "driver="+driver, "agent=http://127.0.0.1:4646")
			path := fmt.Sprintf("/var/lib/nomad/alloc/%s/alloc/data/agent_token", l.Alloc(t, lab.DNSJob(first)).ID)
			got := strings.Fields(first.Run(t, `stat -c '%a %U' "$1"; cat "$1"`, path))
			if len(got) != 3 || got[0] != "600" || driver == "exec" && got[1] != "nobody" || got[2] != token.SecretID {
				t.Errorf("with %s, the token's file is %q", driver, got)
			}
		}
	})

	t.Run("the manual's restart renews a secret", func(t *testing.T) {
		l.Server.Run(t, `nomad var put -force nomad/jobs/coredns agent_token="$1" && nomad job restart -yes -on-error=fail -all-tasks coredns`, l.Token)
		path := fmt.Sprintf("/var/lib/nomad/alloc/%s/alloc/data/agent_token", l.Alloc(t, lab.DNSJob(first)).ID)
		awaitOutput(t, l.Token, func() (string, error) { return first.Try(`cat "$1"`, path) })
	})

	t.Run("with the server down, DNS starts again and follows checks", func(t *testing.T) {
		l.Server.Run(t, `cd /run; TOKEN=$1; `+strings.Replace(commands, "var put", "var put -force", 1), token.SecretID)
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
