package e2e

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// faultyResolver gives one address for every name, or else fails as it is told to.
type faultyResolver struct {
	addr  string
	fault atomic.Pointer[string]
}

func startFaultyResolver(t *testing.T, address, fault string) *faultyResolver {
	t.Helper()
	r := &faultyResolver{addr: rig.Loopback(rig.Port(t))}
	r.fault.Store(&fault)
	if fault == "closed" {
		return r
	}
	answer := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, question, fault := new(dns.Msg).SetReply(query), query.Question[0], *r.fault.Load()
		reply.RecursionAvailable = true
		switch rcode, isCode := dns.StringToRcode[fault]; {
		case fault == "silent":
			return
		case fault == "garbage":
			_, _ = w.Write([]byte("not a message"))
			return
		case isCode:
			reply.Rcode = rcode
		case fault == "truncated" && w.LocalAddr().Network() == "udp":
			reply.Truncated = true
		case question.Qtype == dns.TypePTR:
			reply.Answer = []dns.RR{test.PTR(question.Name + " 1 PTR node.example.")}
		case question.Qtype == dns.TypeA:
			if fault == "slow" {
				time.Sleep(2500 * time.Millisecond)
			}
			reply.Answer = []dns.RR{test.A(question.Name + " 1 A " + address)}
		}
		_ = w.WriteMsg(reply)
	})
	packets, err := net.ListenPacket("udp", r.addr)
	rig.Must(t, err)
	streams, err := net.Listen("tcp", r.addr)
	rig.Must(t, err)
	go func() { _ = dns.ActivateAndServe(nil, packets, answer) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, answer) }()
	t.Cleanup(func() { _, _ = packets.Close(), streams.Close() })
	return r
}

// Each way of failing has a zone of its own in forward, which treats its resolvers as upstreams does.
func TestSystemJobResolvesOutsideNames(t *testing.T) {
	t.Parallel()
	const private, public = "10.0.9.1", "192.0.2.99"
	publicResolver := startFaultyResolver(t, public, "").addr
	afterFault := map[string]string{
		"closed": public, "silent": public, "garbage": public, "SERVFAIL": public, "REFUSED": public, "NOTIMP": public,
		"NXDOMAIN": rig.NXDomain, "NOERROR": rig.NoData, "slow": private,
	}
	var zones []string
	zone := func(name string, resolvers ...string) {
		zones = append(zones, fmt.Sprintf(`"%s.test" = ["%s"]`, name, strings.Join(resolvers, `", "`)))
	}
	for fault := range afterFault {
		zone(fault, startFaultyResolver(t, private, fault).addr, publicResolver)
	}
	zone("third", startFaultyResolver(t, private, "silent").addr, startFaultyResolver(t, private, "silent").addr, publicResolver)
	zone("truncated", startFaultyResolver(t, private, "truncated").addr, publicResolver)
	recovering, only := startFaultyResolver(t, private, "silent"), startFaultyResolver(t, private, "")
	zone("recovering", recovering.addr, publicResolver)
	zone("only", only.addr)
	company := startFaultyResolver(t, private, "")
	zone("company", company.addr, startFaultyResolver(t, public, "NXDOMAIN").addr)

	nomad, port := rig.StartNomad(t, rig.NomadOptions{}), rig.Port(t)
	nomad.SubmitDNS(t, port, "log_queries=true", "forward={"+strings.Join(zones, ", ")+"}",
		fmt.Sprintf("upstreams=[%q, %q]", startFaultyResolver(t, private, "").addr, startFaultyResolver(t, public, "NXDOMAIN").addr),
		`allow=["127.0.0.1"]`, `corefile=own.test {
			template IN A {
				answer "{{ .Name }} 5 IN A 10.0.9.9"
			}
		}`)
	node := rig.DNSAt(rig.Loopback(port))
	node.Await(t, "coredns.service.nomad", dns.TypeA, "127.0.0.1")
	// The stories mostly wait, and as parallel subtests they would queue behind other tests.
	var stories sync.WaitGroup
	story := func(name string, steps func(*testing.T)) { stories.Go(func() { t.Run(name, steps) }) }
	defer stories.Wait()

	story("the first upstream gets every query while it works", func(t *testing.T) {
		for i := range 30 {
			node.Expect(t, fmt.Sprint("n", i, ".example"), dns.TypeA, private)
		}
	})
	for fault, want := range afterFault {
		story("the first resolver: "+fault, func(t *testing.T) { node.Expect(t, "db."+fault+".test", dns.TypeA, want) })
	}
	story("two silent resolvers lead to the third", func(t *testing.T) { node.Expect(t, "db.third.test", dns.TypeA, public) })
	story("a truncated reply leads to TCP, and to the same resolver", func(t *testing.T) {
		if reply := node.Query(t, "db.truncated.test", dns.TypeA); !reply.Truncated {
			t.Errorf("got\n%v", reply)
		}
		node.OverTCP().Expect(t, "db.truncated.test", dns.TypeA, private)
	})
	story("a silent resolver is passed over, until it is back", func(t *testing.T) {
		asked := 0
		rig.Eventually(t, func() error {
			asked++
			return node.WithTimeout(time.Second).Check(fmt.Sprint("n", asked, ".recovering.test"), dns.TypeA, public)
		})
		recovering.fault.Store(new(""))
		node.Await(t, "db.recovering.test", dns.TypeA, private)
	})
	story("with no resolver left, the old answers", func(t *testing.T) {
		node.Expect(t, "db.only.test", dns.TypeA, private)
		node.Expect(t, "db.only.test", dns.TypeAAAA, rig.NoData)
		only.fault.Store(new("silent"))
		probe := node.Probe(t, "db.only.test", dns.TypeA, private)
		awaitRemark(t, node, "db.only.test", dns.ExtendedErrorCodeStaleAnswer, "", private)
		node.Expect(t, "db.only.test", dns.TypeAAAA, rig.NoData)
		probe.Stop()
		only.fault.Store(new("NXDOMAIN"))
		node.Await(t, "db.only.test", dns.TypeA, rig.NXDomain)
	})
	story("only the first resolver can deny a name that was known", func(t *testing.T) {
		node.Expect(t, "db.company.test", dns.TypeA, private)
		company.fault.Store(new("SERVFAIL"))
		probe := node.Probe(t, "db.company.test", dns.TypeA, private)
		awaitRemark(t, node, "db.company.test", dns.ExtendedErrorCodeStaleAnswer, "", private)
		probe.Stop()
		company.fault.Store(new("NXDOMAIN"))
		node.Await(t, "db.company.test", dns.TypeA, rig.NXDomain)
	})
	story("a block of the operator's own", func(t *testing.T) {
		node.Expect(t, "db.own.test", dns.TypeA, "10.0.9.9")
		expectStrangerRefused(t, node.Addr, "db.own.test")
		expectStrangerRefused(t, node.Addr, "db.only.test")
	})
	story("the reverse name of an instance's address stays its node's", func(t *testing.T) {
		node.Expect(t, "1.0.0.127.in-addr.arpa", dns.TypePTR, "node.example.")
	})
	story("a registered hostname gets its zone's resolver", func(t *testing.T) {
		nomad.Run(t, rig.Job{ID: "legacy", Services: []rig.Service{{Name: "legacy", Address: "db.refused.test", Port: 80}}})
		node.Await(t, "legacy.service.nomad", dns.TypeA, public)
	})
	story("queries are logged", func(t *testing.T) {
		node.Await(t, "coredns-peer.service.nomad", dns.TypeA, "127.0.0.1")
		node.Expect(t, "logged.example", dns.TypeA, private)
		log := taskLog(nomad.Clients[0], nomad.Registrations(t, rig.Job{ID: "coredns"})[0].AllocID)
		awaitFileWith(t, log, "A IN coredns-peer.service.nomad.")
		awaitFileWith(t, log, "A IN logged.example.")
	})
}
