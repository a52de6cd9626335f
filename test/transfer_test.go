package e2e

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/state"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// secondaryOptions keeps BIND from refreshing within a test, so only a NOTIFY can move it.
const secondaryOptions = "max-records-per-type 0; check-names ignore; min-refresh-time 3600; min-retry-time 3600;"

var transferZones = []string{"nomad.", "consul.", "10.in-addr.arpa.", "8.b.d.0.1.0.0.2.ip6.arpa."}

// primaryCorefile serves transferZones to the given secondaries.
func primaryCorefile(to string, options ...string) string {
	corefile := rig.Corefile(append(options, "consul_zone consul")...)
	return strings.Replace(corefile, "nomad {", "transfer {\nto "+to+"\n}\nnomad nomad 10.0.0.0/8 2001:db8::/32 {", 1)
}

func startPrimary(t *testing.T, nomad *rig.Nomad, to string, options ...string) *rig.CoreDNS {
	t.Helper()
	server := rig.StartCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: primaryCorefile(to, options...)})
	server.WaitForReady(t)
	return server
}

func receiveZone(t *testing.T, server *rig.CoreDNS, query *dns.Msg) (records []dns.RR) {
	t.Helper()
	envelopes, err := (&dns.Transfer{ReadTimeout: rig.Patience}).In(query, server.Addr)
	rig.Must(t, err)
	for envelope := range envelopes {
		rig.Must(t, envelope.Error)
		records = append(records, envelope.RR...)
	}
	return records
}

func expectTransferRcode(t *testing.T, client rig.DNS, zone string, want int) {
	t.Helper()
	reply, err := client.Exchange(new(dns.Msg).SetAxfr(zone))
	if rig.Must(t, err); reply.Rcode != want || len(reply.Answer) > 0 {
		t.Errorf("AXFR %s: want %s and no records:\n%v", zone, dns.RcodeToString[want], reply)
	}
}

func serialOf(t *testing.T, server *rig.CoreDNS) uint32 {
	t.Helper()
	reply := server.Query(t, "nomad", dns.TypeSOA)
	if len(reply.Answer) != 1 {
		t.Fatalf("want the SOA:\n%v", reply)
	}
	return reply.Answer[0].(*dns.SOA).Serial
}

// movingService is a service whose one address a test changes.
type movingService struct {
	nomad *rig.Nomad
	name  string
	moves int
}

// move waits until the servers have the new address.
func (m *movingService) move(t *testing.T, servers ...rig.DNS) {
	t.Helper()
	m.moves++
	address := fmt.Sprint("10.9.0.", m.moves)
	m.nomad.Run(t, rig.Job{ID: "moving", Services: []rig.Service{{Name: m.name, Address: address, Port: 80}}})
	for _, server := range servers {
		server.Await(t, m.name+".service.nomad", dns.TypeA, address)
	}
}

func TestZoneTransfer(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	// BIND's default is to refuse a zone with more than 100 records in a set.
	nomad.Run(t, rig.Job{ID: "all", Services: append(rig.Instances("many", 120),
		rig.Service{Name: "web", Address: "10.0.0.1", Port: 80, Tags: []string{"v1.2", "a_b", "*", "x=y", "dns.weight=3"}},
		rig.Service{Name: "Web", Address: "2001:db8::1", Port: 81, Tags: []string{"blue", "dns.ttl=2"}},
		rig.Service{Name: "portless", Address: "10.0.0.2"},
		rig.Service{Name: "alias", Address: "portless.service.nomad", Port: 80},
	)}, rig.Job{ID: "shop", Namespace: "shop", Services: []rig.Service{{Name: "cart", Address: "10.0.0.1", Port: 82}}})
	moving := &movingService{nomad: nomad, name: "moving"}
	moving.move(t)

	t.Run("BIND as a secondary", func(t *testing.T) { testSecondary(t, moving) })
	t.Run("the serial", func(t *testing.T) { testSerial(t, moving) })
	t.Run("IXFR", func(t *testing.T) { testIncrementalTransfer(t, moving) })
	t.Run("silent secondaries hold up nothing", func(t *testing.T) { testSilentSecondaries(t, moving) })
	t.Run("refusals", func(t *testing.T) {
		server := startPrimary(t, nomad, "*")
		expectTransferRcode(t, server.OverTCP(), "service.nomad.", dns.RcodeRefused)
		expectTransferRcode(t, server.DNS, "nomad.", dns.RcodeRefused)
		expectTransferRcode(t, rig.Serve(t, nomad).OverTCP(), "nomad.", dns.RcodeRefused)
	})
	t.Run("a service too large for any reply hurts only itself", func(t *testing.T) {
		nomad.Run(t, rig.Job{ID: "huge", Services: rig.Instances("huge", 2200)})
		port := rig.Port(t)
		primary := startPrimary(t, nomad, rig.Loopback(port))
		secondary := rig.StartSecondary(t, port, primary, secondaryOptions, "nomad")
		secondary.Await(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
		ours := primary.OverTCP().Query(t, "huge.service.nomad", dns.TypeSRV)
		if err := secondary.OverTCP().Check("huge.service.nomad", dns.TypeSRV, rig.Outcome(ours)...); err != nil || !ours.Truncated {
			t.Errorf("want from BIND the same %d records that fit our reply, which has TC %v: %.200v", len(ours.Answer), ours.Truncated, err)
		}
	})
}

func testSecondary(t *testing.T, moving *movingService) {
	port := rig.Port(t)
	// The cluster "twin" is home under another name, and "lost" never loads.
	primary := startPrimary(t, moving.nomad, rig.Loopback(port), "resolvers "+rig.Loopback(rig.Port(t)),
		"cluster twin {\nnamespaces shop\n}", "cluster lost {\n address http://"+rig.Loopback(rig.Port(t))+"\n}",
		"locality near dc2 dc1", "locality far dc2 {service}.legacy.test.")
	awaitClusterState(t, primary, "twin", "current")
	secondary := rig.StartSecondary(t, port, primary, secondaryOptions, transferZones...)

	for _, zone := range transferZones {
		records := receiveZone(t, primary, new(dns.Msg).SetAxfr(zone))
		soa := records[0]
		if soa.Header().Rrtype != dns.TypeSOA || !dns.IsDuplicate(soa, records[len(records)-1]) {
			t.Fatalf("%s goes from %v to %v, want its SOA at both ends", zone, soa, records[len(records)-1])
		}
		checkZoneFile(t, zone, records[1:])
		secondary.Await(t, zone, dns.TypeSOA, rig.Outcome(&dns.Msg{Answer: records[:1]})...)
		expectAgreement(t, primary.DNS, secondary.DNS, records[1:])
	}

	const webSRV = "1 768 80 10-0-0-1-80.addr.nomad."
	expectLookups(t, secondary.DNS, []lookupRow{
		{"the main form", "A web.service.default.nomad", "10.0.0.1"},
		{"a tag and a datacenter", "SRV v1.2.web.service.default.dc1.nomad", webSRV},
		{"the default namespace", "AAAA web.service.nomad", "2001:db8::1"},
		{"the stock plugin's form", "A a_b.web.default.service.nomad", "10.0.0.1"},
		{"two labels", "A cart.shop.nomad", "10.0.0.1"},
		{"RFC 2782", "SRV _cart._udp.service.shop.nomad", "1 1 82 10-0-0-1-82.addr.nomad."},
		{"RFC 2782 with a tag", "SRV _web._a_b.service.nomad", webSRV},
		{"an SRV target", "AAAA 2001-db8-0-0-0-0-0-1-81.addr.nomad", "2001:db8::1"},
		{"the addresses behind a hostname", "A alias.service.nomad", "10.0.0.2"},
		{"a cluster", "A cart.service.shop.twin.nomad", "10.0.0.1"},
		{"home", "A web.service.default.home.nomad", "10.0.0.1"},
		{"a locality", "A web.service.default.near.nomad", "10.0.0.1"},
		{"a locality's CNAME", "CNAME web.service.default.far.nomad", "web.legacy.test."},
		{"a Consul name", "A v1.2.web.service.dc1.consul", "10.0.0.1"},
		{"PTR", "PTR 2.0.0.10.in-addr.arpa", "portless.service.default.nomad."},
		{"PTR for IPv6", "PTR " + reverseName(t, "2001:db8::1"), "web.service.default.nomad."},
		{"the name server", "A ns.addr.nomad", "127.0.0.1"},
		{"an ancestor", "A service.default.nomad", rig.NoData},

		{"no wildcard for tags", "A green.web.service.default.nomad", rig.NXDomain},
		{"no wildcard for places", "A web.service.default.dc2.nomad", rig.NXDomain},
		{"not held: everywhere", "A web.service.default.*.nomad", rig.NXDomain},
		{"not held: a job", "A all.job.default.nomad", rig.NXDomain},
		{"not held: a forced prefix", "SRV _http._tcp.web.service.nomad", rig.NXDomain},
		{"not held: the CNAME of an unknown service", "CNAME absent.service.default.far.nomad", rig.NXDomain},
		{"not held: a cluster without data", "A web.service.default.lost.nomad", rig.NXDomain},
	})

	moving.move(t, secondary.DNS)
	secondary.Await(t, fmt.Sprint(moving.moves, ".0.9.10.in-addr.arpa"), dns.TypePTR, "moving.service.default.nomad.")

	primary.SetCorefile(t, primaryCorefile(rig.Loopback(port), "locality added dc1"))
	rig.Must(t, primary.Reload(t))
	secondary.Await(t, "web.service.default.added.nomad", dns.TypeA, "10.0.0.1")

	// A primary without data must not empty its secondaries.
	primary.Stop(t)
	primary.SetCorefile(t, primaryCorefile(rig.Loopback(port), "address http://"+rig.Loopback(rig.Port(t)), "startup_timeout 0s"))
	primary.Start(t)
	for _, zone := range transferZones {
		primary.Expect(t, zone, dns.TypeSOA, rig.ServFail)
		expectTransferRcode(t, primary.OverTCP(), zone, dns.RcodeServerFailure)
	}
	secondary.Expect(t, "web.service.nomad", dns.TypeA, "10.0.0.1")
}

func checkZoneFile(t *testing.T, zone string, records []dns.RR) {
	t.Helper()
	var lines []string
	for _, rr := range records {
		lines = append(lines, rr.String()+"\n")
	}
	if slices.Sort(lines); len(slices.Compact(slices.Clone(lines))) != len(lines) {
		t.Errorf("%s has a record twice", zone)
	}
	file := rig.WriteFile(t, rig.Dir(t), "zone", strings.Join(lines, ""))
	// "local" keeps it from resolving names, and a tag may have an underscore, which a host name may not.
	out, err := exec.Command(rig.Tool(t, "named-checkzone"), "-i", "local", "-k", "ignore", zone, file).CombinedOutput()
	if err != nil || strings.Count(string(out), "\n") != 2 {
		t.Errorf("named-checkzone %s, want only its serial and OK: %v\n%s", zone, err, out)
	}
}

// expectAgreement asks both servers for every type at every name of a transfer.
func expectAgreement(t *testing.T, primary, secondary rig.DNS, records []dns.RR) {
	t.Helper()
	types := map[string][]uint16{}
	for _, rr := range records {
		if header := rr.Header(); header.Rrtype == dns.TypeCNAME {
			types[header.Name] = []uint16{dns.TypeCNAME}
		} else {
			types[header.Name] = []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeSRV, dns.TypePTR, dns.TypeNS}
		}
	}
	for name, qtypes := range types {
		for _, qtype := range qtypes {
			ours, theirs := primary.Query(t, name, qtype), secondary.Query(t, name, qtype)
			if ours.Truncated || theirs.Truncated {
				ours, theirs = primary.OverTCP().Query(t, name, qtype), secondary.OverTCP().Query(t, name, qtype)
			}
			var want []string
			for _, rr := range ours.Answer {
				want = append(want, rr.String())
			}
			if err := rig.CompareRecords(theirs.Answer, want...); err != nil || ours.Rcode != dns.RcodeSuccess || theirs.Rcode != dns.RcodeSuccess {
				t.Errorf("%v %s: rcode %d from us and %d from BIND; %v", dns.Type(qtype), name, ours.Rcode, theirs.Rcode, err)
			}
		}
	}
}

func testSerial(t *testing.T, moving *movingService) {
	last := uint32(time.Now().Unix()) - 1
	server := startPrimary(t, moving.nomad, "*", "state {{.Dir}}/state")
	expectRise := func(after string) {
		t.Helper()
		serial := serialOf(t, server)
		if serial <= last {
			t.Errorf("after %s the serial is %d, and was %d", after, serial, last)
		}
		last = serial
	}
	expectRise("the start")
	if serial := serialOf(t, server); serial != last {
		t.Errorf("with no change the serial went from %d to %d", last, serial)
	}
	for range 3 {
		moving.move(t, server.DNS)
		expectRise("a change")
	}
	// Far enough ahead that the clock cannot be what carries it over a restart.
	for last < uint32(time.Now().Unix())+20 && !t.Failed() {
		rig.Must(t, server.Reload(t))
		expectRise("a reload")
	}
	server.Stop(t)
	server.Start(t)
	expectRise("a restart")

	rig.Eventually(t, func() error {
		saved, err := state.Load(filepath.Join(server.Dir, "state"), 1<<20)
		if err == nil && saved.Serial != last {
			return fmt.Errorf("the state file has serial %d, want %d", saved.Serial, last)
		}
		return err
	})
	rig.Must(t, server.Reload(t))
	expectRise("a reload")
	server.Kill(t)
	server.Start(t)
	expectRise("a crash before the next save")
}

func testIncrementalTransfer(t *testing.T, moving *movingService) {
	server := startPrimary(t, moving.nomad, "*")
	since := func(serial uint32) []dns.RR {
		return receiveZone(t, server, new(dns.Msg).SetIxfr("nomad.", serial, "ns.addr.nomad.", "hostmaster.nomad."))
	}
	serial := serialOf(t, server)
	for _, held := range []uint32{serial, serial + 1} {
		if records := since(held); len(records) != 1 || records[0].(*dns.SOA).Serial != serial {
			t.Errorf("since %d: got %d records, want only the SOA with serial %d", held, len(records), serial)
		}
	}

	moving.move(t, server.DNS)
	records := since(serial)
	for _, line := range []string{fmt.Sprint("moving.service.nomad. A 10.9.0.", moving.moves), "web.service.nomad. A 10.0.0.1"} {
		want, err := dns.NewRR(line)
		if rig.Must(t, err); !slices.ContainsFunc(records, func(rr dns.RR) bool { return dns.IsDuplicate(rr, want) }) {
			t.Errorf("a secondary that is behind gets the whole zone, but this lacks %v", want)
		}
	}
}

func testSilentSecondaries(t *testing.T, moving *movingService) {
	// It is listed so often that one round of NOTIFY outlasts the test's patience.
	silent, err := net.ListenPacket("udp", "127.0.0.1:0")
	rig.Must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	var ignored atomic.Int64
	go func() {
		for buffer := make([]byte, dns.MinMsgSize); ; ignored.Add(1) {
			if _, _, err := silent.ReadFrom(buffer); err != nil {
				return
			}
		}
	}()
	port := rig.Port(t)
	primary := startPrimary(t, moving.nomad, rig.Loopback(port)+strings.Repeat(" "+silent.LocalAddr().String(), 30))
	secondary := rig.StartSecondary(t, port, primary, secondaryOptions, "nomad", "consul")
	rig.Eventually(t, func() error {
		if ignored.Load() == 0 {
			return errors.New("no NOTIFY has been sent")
		}
		return nil
	})

	for range 2 {
		moving.move(t, primary.DNS, secondary.DNS)
		secondary.Await(t, "moving.service.consul", dns.TypeA, fmt.Sprint("10.9.0.", moving.moves))
	}
	rig.Must(t, primary.Reload(t))
	primary.Stop(t)
}
