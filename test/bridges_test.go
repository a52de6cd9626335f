package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestAnotherNodesBridgeAddressIsInNoAnswer(t *testing.T) {
	t.Parallel()
	rig.Tool(t, "nomad")
	ip := rig.Tool(t, "ip")
	if !rig.Isolated(t) {
		return
	}
	link := func(commands ...string) {
		for _, command := range commands {
			if out, err := exec.Command(ip, strings.Fields(command)...).CombinedOutput(); err != nil {
				t.Fatalf("ip %s: %v: %s", command, err, out)
			}
		}
	}
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 2})
	resolver := rig.StartCoreDNS(t, rig.CoreDNSOptions{Corefile: "test:{{.Port}} {\nbind 127.0.0.1\nhosts /dev/null {\n172.26.64.9 container.test\n}\n}"})
	const own, other, docker, routed = "172.26.64.2", "172.26.64.3", "172.17.0.2", "10.0.0.1"
	there := rig.Job{ID: "there", Node: nomad.Clients[1], Services: []rig.Service{
		{Name: "web", Address: other, Port: 80, Tags: []string{"far", "dns.health=ignore", "dns.ttl=3600"}},
		{Name: "docker", Address: docker, Port: 80},
		{Name: "named", Address: "container.test", Port: 80},
		{Name: "routed", Address: routed, Port: 80},
	}}
	nomad.Run(t, there, rig.Job{ID: "here", Node: nomad.Clients[0], Services: []rig.Service{{Name: "web", Address: own, Port: 80}}})

	link("link add docker0 type bridge", "address add 172.17.0.1/16 dev docker0")
	corefile := func(options ...string) string {
		options = append(options, "local_node "+nomad.Clients[0].NodeID, "explain", "resolvers "+resolver.Addr)
		return strings.Replace(rig.Corefile(options...), "nomad {", "nomad nomad in-addr.arpa {", 1)
	}
	server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: corefile()})
	server.WaitForReady(t)
	server.Expect(t, "docker.service.nomad", dns.TypeA, rig.NXDomain)
	server.Expect(t, "web.service.nomad", dns.TypeA, own, other)
	server.Await(t, "named.service.nomad", dns.TypeA, "172.26.64.9")

	link("link add nomad type bridge", "address add 172.26.64.1/20 dev nomad")
	server.Await(t, "web.service.nomad", dns.TypeA, own)
	alloc := nomad.Registrations(t, there)[0].AllocID
	expectWithheld := func() {
		for name, want := range map[string]string{
			"web.service.nomad":                     own,
			"172-26-64-2-80.addr.nomad":             own,
			"172-26-64-3-80.addr.nomad":             rig.NXDomain,
			"far.web.service.default.nomad":         rig.NXDomain,
			"named.service.nomad":                   rig.NXDomain,
			"there.job.default.nomad":               routed,
			alloc + ".alloc.default.nomad":          routed,
			"web." + alloc + ".alloc.default.nomad": rig.NXDomain,
		} {
			server.Expect(t, name, dns.TypeA, want)
		}
		server.Expect(t, "web.service.nomad", dns.TypeSRV, fmt.Sprintf("1 1 80 %s-80.addr.nomad.", strings.ReplaceAll(own, ".", "-")))
		server.Expect(t, "3.64.26.172.in-addr.arpa", dns.TypePTR, rig.NXDomain)
		awaitWhy(t, server, alloc+".alloc.default.nomad", "withheld: its address is on another node's container bridge")
	}
	expectWithheld()
	server.SetCorefile(t, corefile(quickHealth))
	rig.Must(t, server.Reload(t))
	expectWithheld()

	link("link delete nomad")
	server.Await(t, "web.service.nomad", dns.TypeA, own, other)
	server.Expect(t, "172-26-64-3-80.addr.nomad", dns.TypeA, other)
}
