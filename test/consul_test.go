package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

type consul struct{ *rig.Consul }

func (c *consul) write(t *testing.T, method, path, body string) {
	t.Helper()
	c.WaitUntil(t, func() error {
		request, err := http.NewRequestWithContext(t.Context(), method, c.URL+path, bytes.NewBufferString(body))
		rig.Must(t, err)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s: %s", path, response.Status)
		}
		_ = response.Body.Close()
		return err
	})
}

func (c *consul) register(t *testing.T, node string, services ...rig.Service) {
	t.Helper()
	for _, s := range services {
		tags, err := json.Marshal(s.Tags)
		rig.Must(t, err)
		c.write(t, http.MethodPut, "/v1/catalog/register", fmt.Sprintf(
			`{"Node": %q, "Address": "127.0.0.1", "Service": {"ID": "%[2]s-%[4]d", "Service": %[2]q, "Address": %[3]q, "Port": %[4]d, "Tags": %[5]s}}`,
			node, s.Name, s.Address, s.Port, tags))
	}
}

// withoutTargets is the outcome of a reply but for the SRV targets, which each server names in its own way.
func withoutTargets(reply *dns.Msg) []string {
	for _, record := range reply.Answer {
		if srv, ok := record.(*dns.SRV); ok {
			srv.Target = "."
		}
	}
	return slices.Compact(rig.Outcome(reply))
}

func TestConsulZoneAnswersAsConsulDoes(t *testing.T) {
	t.Parallel()
	agent, nomad := &consul{rig.StartConsul(t)}, rig.StartNomad(t, rig.NomadOptions{})
	own := []rig.Service{
		{Name: "voice", Address: "10.0.0.1", Port: 5060, Tags: []string{"_sip._udp"}},
		{Name: "voice", Address: "10.0.0.1", Port: 5061, Tags: []string{"_sips._tcp"}},
		{Name: "dns", Address: "10.0.0.2", Port: 53, Tags: []string{"udp"}},
		{Name: "web", Address: "10.0.0.3", Port: 80, Tags: []string{"v1.2"}},
		{Name: "six", Address: "2001:db8::1", Port: 80},
	}
	shop := []rig.Service{{Name: "web", Address: "10.0.0.4", Port: 81, Tags: []string{"blue"}}, {Name: "dns", Address: "10.0.0.2", Port: 853}}
	aliases := []rig.Service{{Name: "moved", Address: "old.service.consul", Port: 80}, {Name: "lost", Address: "nope.service.consul", Port: 80}}
	nomad.Run(t, rig.Job{ID: "own", Services: append(aliases, own...)}, rig.Job{ID: "shop", Namespace: "shop", Services: shop})
	node := nomad.Clients[0].Name
	agent.register(t, node, slices.Concat(own, shop, []rig.Service{{Name: "old", Address: "10.9.0.1", Port: 80}})...)
	agent.write(t, http.MethodPost, "/v1/query", `{"Name": "web", "Service": {"Service": "web"}}`)

	server := rig.Serve(t, nomad, "consul_zone consul *", "node_names", "locality near dc1", "resolvers "+agent.Addr)
	server.Await(t, node+".node.consul", dns.TypeA, "127.0.0.1")
	for _, question := range []string{
		"A web.service", "SRV web.service.dc1", "A v1.2.web.service", "A blue.web.service", "A red.web.service", "A nope.service",
		"SRV _web._tcp.service", "SRV _web._blue", "SRV _web._blue.service.dc1", "SRV _web._tcp.dc1",
		"SRV _sip._udp.voice.service", "A _sips._tcp.voice.service", "SRV _http._tcp.web.service", "SRV _sip._tcp.voice.service",
		"SRV _dns._udp.service", "SRV _dns._tcp.service", "SRV _voice._udp.service",
		"A web.query", "SRV web.query.dc1", "A nope.query",
		"A " + node + ".node", "A " + node + ".node.dc1", "A nope.node",
		"A 0a000003.addr", "A 0A000004.addr.dc1", "AAAA 20010db8000000000000000000000001.addr.dc1",
	} {
		qtype, name, _ := strings.Cut(question+".consul", " ")
		want := withoutTargets(agent.Query(t, name, dns.StringToType[qtype]))
		if got := withoutTargets(server.Query(t, name, dns.StringToType[qtype])); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, and Consul gives %q", question, got, want)
		}
	}

	t.Run("an address that nobody has registered", func(t *testing.T) {
		agent.Expect(t, "c0000201.addr.consul", dns.TypeA, "192.0.2.1")
		server.Expect(t, "c0000201.addr.consul", dns.TypeA, rig.NXDomain)
	})
	t.Run("an address that is a name which only Consul has", func(t *testing.T) {
		corefile := rig.Corefile("consul_zone consul", "fallthrough consul", "resolvers "+agent.Addr)
		moving := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: strings.Replace(corefile, "nomad {", "forward consul "+agent.Addr+"\nnomad {", 1)})
		moving.Await(t, "moved.service.consul", dns.TypeA, "10.9.0.1")
		moving.Expect(t, "moved.service.nomad", dns.TypeAAAA, rig.NoData)
		moving.Expect(t, "lost.service.consul", dns.TypeA, rig.NoData)
		agent.Freeze(t)
		moving.Expect(t, "moved.service.consul", dns.TypeA, rig.ServFail)
		agent.Thaw(t)
	})
}
