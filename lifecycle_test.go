package nomad

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	_ "github.com/coredns/coredns/plugin/bind"
	_ "github.com/coredns/coredns/plugin/cache"
	_ "github.com/coredns/coredns/plugin/nsid"
	_ "github.com/coredns/coredns/plugin/template"
	"github.com/coredns/coredns/plugin/test"
	_ "github.com/coredns/coredns/plugin/transfer"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// These tests run CoreDNS in this process, so that the race detector sees all parts at once.

func fakeNomad(t *testing.T) (*nomadtest.Cluster, *nomadtest.Agent, string) {
	cluster := nomadtest.NewCluster()
	agent := cluster.NewAgent()
	address, err := agent.Listen()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(agent.Close)
	return cluster, agent, "address " + address
}

// block returns a server block. All of them share one socket.
func block(zone string, lines ...string) string {
	return fmt.Sprintf("%s:0 {\nbind 127.0.0.1\n%s\n}\n", zone, strings.Join(lines, "\n"))
}

func nomadBlock(options ...string) string { return "nomad {\n" + strings.Join(options, "\n") + "\n}" }

func corefile(blocks []string) caddy.Input {
	return caddy.CaddyfileInput{Contents: []byte(strings.Join(blocks, "")), Filepath: "Corefile", ServerTypeName: "dns"}
}

type server struct {
	*caddy.Instance
	t *testing.T
}

func tryServer(t *testing.T, blocks ...string) (*server, error) {
	caddy.Quiet, dnsserver.Quiet = true, true
	if err := dnsserver.Register(); err != nil {
		t.Fatal(err)
	}
	instance, err := caddy.Start(corefile(blocks))
	if err != nil {
		return nil, err
	}
	s := &server{instance, t}
	t.Cleanup(s.stop)
	return s, nil
}

func startServer(t *testing.T, blocks ...string) *server {
	t.Helper()
	s, err := tryServer(t, blocks...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *server) stop() {
	s.ShutdownCallbacks()
	_ = s.Stop()
}

func (s *server) reload(blocks ...string) {
	s.t.Helper()
	var err error
	if s.Instance, err = s.Restart(corefile(blocks)); err != nil {
		s.t.Fatal(err)
	}
}

func (s *server) exchange(query *dns.Msg) string {
	s.t.Helper()
	client := dns.Client{Timeout: time.Minute}
	reply, _, err := client.Exchange(query, s.Servers()[0].LocalAddr().(*net.UDPAddr).String())
	if err != nil {
		s.t.Fatal(err)
	}
	return summary(reply)
}

func (s *server) expect(name, want string) {
	s.t.Helper()
	if got := s.exchange(question(name, dns.TypeA, 0)); got != want {
		s.t.Errorf("%s: got %s, want %s", name, got, want)
	}
}

func (s *server) await(name, want string) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if s.exchange(question(name, dns.TypeA, 0)) == want {
			return
		}
	}
	s.expect(name, want)
}

func TestAllowHoldsInCacheAndTransfer(t *testing.T) {
	cluster, _, address := fakeNomad(t)
	cluster.Set("default", "web", registry.Registration{Alloc: someAlloc, Address: "10.0.0.1", Port: 80})
	const outsideName = "template IN A example.org {\nanswer \"example.org 30 A 192.0.2.1\"\n}"
	stanza := nomadBlock(address, "allow 127.0.0.1")
	s := startServer(t, block("nomad", "transfer {\nto *\n}", stanza), block(".", "cache", outsideName, strings.Replace(stanza, "nomad", "nomad other", 1)))
	s.await("web.service.nomad", "10.0.0.1")
	ask := func(client string, query *dns.Msg) *dns.Msg {
		tcp := dns.Client{Net: "tcp", Timeout: time.Minute, Dialer: &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(client)}}}
		reply, _, err := tcp.Exchange(query, s.Servers()[0].Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}
	for _, query := range []*dns.Msg{question("nomad", dns.TypeAXFR, 0), new(dns.Msg).SetIxfr("nomad.", 1, "ns.", "admin."), question("example.org", dns.TypeA, 0)} {
		if inside, outside := ask("127.0.0.1", query), ask("127.0.0.2", query); len(inside.Answer) == 0 || summary(outside) != "REFUSED" {
			t.Errorf("a client in allow got\n%v\nand another\n%v", inside, outside)
		}
	}
}

func TestHealthCoversEachClusterThatDoesNotTurnItOff(t *testing.T) {
	var addresses []string
	for range 3 {
		cluster, agent, address := fakeNomad(t)
		cluster.Set("default", "web", registry.Registration{Alloc: someAlloc, Address: "10.0.0.1", Port: 80})
		agent.Intercept(nomadtest.Under("/v1/client/", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"c": {"ID": "c", "Service": "web", "Status": "failure"}}`)
		})))
		addresses = append(addresses, address)
	}
	s := startServer(t, block("nomad", nomadBlock(addresses[0], "health 100ms",
		"cluster eu {", addresses[1], "}", "cluster us {", addresses[2], "health off", "}")))
	s.await("aaaaaaaa.alloc.default.eu.nomad", "10.0.0.1")
	s.await("web.service.default.eu.nomad", "NXDOMAIN")
	s.await("web.service.default.nomad", "NXDOMAIN")
	s.await("web.service.default.us.nomad", "10.0.0.1")
}

func TestReloadHandsDataOnlyToTheBlockThatHadIt(t *testing.T) {
	cluster, agent, address := fakeNomad(t)
	cluster.CreateNamespace("secret")
	cluster.Set("secret", "db", at("10.9.9.9", 80))
	cluster.Set("default", "web", at("10.0.0.1", 80))
	cluster.SetToken("wide", nomadtest.Token{ReadJob: []string{"*"}})
	cluster.SetToken("narrow", nomadtest.Token{ReadJob: []string{"default"}})

	s := startServer(t, block("a", nomadBlock(address, "token wide")))
	s.reload(block("a", nomadBlock(address, "token wide")), block("b", nomadBlock(address, "token narrow")))
	s.expect("db.service.secret.a", "10.9.9.9")
	s.expect("db.service.secret.b", "SERVFAIL")
	s.expect("web.service.b", "10.0.0.1")

	agent.SetDown(true)
	s.reload(block("a", nomadBlock(address, "token rotated")))
	s.expect("db.service.secret.a", "10.9.9.9")
}

// resolverOf returns the option for a server that gives every hostname one address.
func resolverOf(t *testing.T, address string) string {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	upstream := dns.Server{PacketConn: socket, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) {
		reply := new(dns.Msg).SetReply(r)
		if reply.RecursionAvailable = true; r.Question[0].Qtype == dns.TypeA {
			reply.Answer = []dns.RR{test.A(r.Question[0].Name + " 1 IN A " + address)}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = upstream.ActivateAndServe() }()
	return "resolvers " + socket.LocalAddr().String()
}

func TestOtherResolversNeedNoSecondCopyOfTheRecords(t *testing.T) {
	cluster, agent, address := fakeNomad(t)
	cluster.Set("default", "db", at("db.example.net", 80))
	first, second := resolverOf(t, "192.0.2.1"), resolverOf(t, "192.0.2.2")
	s := startServer(t, block("a", nomadBlock(address, first)))
	s.await("db.service.a", "192.0.2.1")

	// A second watch would begin by reading the service, and the reload would wait for that.
	var reads atomic.Int32
	agent.Intercept(func(r *http.Request) http.Handler {
		if r.URL.Path == "/v1/service/db" {
			reads.Add(1)
		}
		return nil
	})
	s.reload(block("a", nomadBlock(address, second)))
	s.await("db.service.a", "192.0.2.2")
	if reads.Load() > 0 {
		t.Error("the reload has started a second watch")
	}

	s.reload(block("a", nomadBlock(address, second)), block("b", nomadBlock(address, first)))
	s.await("db.service.b", "192.0.2.1")
	s.expect("db.service.a", "192.0.2.2")
}

func TestBlocksThatShareAWatchStartFromTheStateFileOfEither(t *testing.T) {
	cluster, agent, address := fakeNomad(t)
	cluster.Set("default", "web", at("10.0.0.1", 80))
	state := "state " + filepath.Join(t.TempDir(), "state")
	blocks := []string{
		block("a.nomad", "nomad nomad {", address, "startup_timeout 1h", "}"),
		block("nomad", nomadBlock(address, state, "startup_timeout 1h")),
	}
	startServer(t, blocks...).stop()

	agent.Intercept(nomadtest.Under("/", nomadtest.Hang))
	startServer(t, blocks...).expect("web.service.nomad", "10.0.0.1")

	_, err := tryServer(t, block("a", nomadBlock(address, state, "token a")), block("b", nomadBlock(address, state, "token b")))
	if err == nil || !strings.Contains(err.Error(), "expected a file for each") {
		t.Errorf("one state file for two tokens: got %v", err)
	}
}

func TestCNAMETierDoesNotDenyWhatAClusterInDoubtMayHave(t *testing.T) {
	_, agent, address := fakeNomad(t)
	blocks := func(options ...string) []string {
		return []string{
			block("nomad", nomadBlock(append(options, address, "locality near home {service}.example.")...)),
			block("example", "template ANY ANY {\nrcode NXDOMAIN\n}"),
		}
	}
	s := startServer(t, blocks("startup_timeout 1m")...)
	if got := s.exchange(question("web.service.default.near.nomad", dns.TypeA, 0)); got != "web.example." {
		t.Errorf("with data: got %s", got)
	}
	s.stop()
	agent.SetDown(true)
	startServer(t, blocks("startup_timeout 0")...).expect("web.service.default.near.nomad", "SERVFAIL")
}

func TestSRVSubsetIsSteadyWhenAnotherPluginAddsToTheReply(t *testing.T) {
	cluster, _, address := fakeNomad(t)
	cluster.Set("default", "web", many(180, ipv4)...)
	s := startServer(t, block("nomad", "nsid "+strings.Repeat("x", 60), nomadBlock(address, "startup_timeout 1m")))
	subsets := map[string]bool{}
	for range 40 {
		query := question("web.service.nomad", dns.TypeSRV, 1232)
		query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_NSID{Code: dns.EDNS0NSID}}
		subsets[s.exchange(query)] = true
	}
	if len(subsets) != 1 {
		t.Errorf("%d subsets, want 1", len(subsets))
	}
	for subset := range subsets {
		if targets := strings.Count(subset, ".addr.nomad."); targets < 20 || targets == 180 {
			t.Errorf("want as many of the 180 targets as fit, got %s", subset)
		}
	}
}

func TestACorefileIsAcceptedOnlyOnceNomadHasAnswered(t *testing.T) {
	_, _, address := fakeNomad(t)
	for _, test := range []struct {
		options string
		want    bool
	}{{"address unix:///nonexistent\nstartup_timeout 0s", false}, {address + "\nstartup_timeout 1m", true}} {
		t.Run(fmt.Sprint(test.want), func(t *testing.T) {
			s := startServer(t, block("nomad", nomadBlock(test.options)))
			if accepted, err := Accepted(); accepted != test.want || err != nil {
				t.Errorf("got %v, %v", accepted, err)
			}
			s.ShutdownCallbacks()
			if accepted, _ := Accepted(); accepted && !test.want {
				t.Error("it is accepted as the server stops")
			}
		})
	}
}
