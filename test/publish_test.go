package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestTwoClustersPublishOneName(t *testing.T) {
	t.Parallel()
	eastNomad, westNomad := rig.StartNomad(t, rig.NomadOptions{}), rig.StartNomad(t, rig.NomadOptions{})
	eastNomad.Run(t, publishingJob(publishing("www", "10.0.0.1")))
	westNomad.Run(t, publishingJob(publishing("www", "10.1.0.1", "2001:db8::1"), publishing("west", "10.1.0.9")))

	t.Run("in Knot", func(t *testing.T) {
		shareAName(t, rig.StartKnotPrimary(t, publishedZone, filler(100)...), eastNomad, westNomad)
	})
	t.Run("in BIND", func(t *testing.T) {
		primary := rig.StartBINDPrimary(t, publishedZone, filler(100)...)
		east, west := shareAName(t, primary, eastNomad, westNomad)

		t.Run("through an outage of the primary", func(t *testing.T) {
			east.ClearLog()
			failed := east.Metric(t, "coredns_nomad_publish_requests_total", "result=failed")
			primary.Stop(t)
			// The pauses between so many tries add up to more than expire.
			awaitMetricAbove(t, east, failed+12, "coredns_nomad_publish_requests_total", "result=failed")
			east.Expect(t, "www.service.nomad", dns.TypeA, "10.0.0.1")
			primary.Start(t)
			awaitBeats(t, primary, "east", 3)
			primary.Expect(t, sharedName, dns.TypeA, "10.0.0.1", "10.1.0.1")
			if lines := east.LogLines("Cannot publish in"); len(lines) != 1 || len(east.LogLines("remove")) > 0 {
				t.Errorf("want one error and no removal:\n%s", east.Log())
			}
		})
		t.Run("through an outage of Nomad and a restart", func(t *testing.T) {
			probe := primary.Probe(t, sharedName, dns.TypeA, "10.0.0.1", "10.1.0.1")
			westNomad.Kill(t)
			awaitPublishStatus(t, west, "held=www.example.test.: Nomad's data is not current")
			west.Stop(t)
			west.SetCorefile(t, rig.Corefile("explain", "startup_timeout 0s", publishBlock(primary, "west")))
			west.Start(t)
			awaitBeats(t, primary, "west", 7)
			probe.Stop()
			primary.Expect(t, "west."+publishedZone, dns.TypeA, "10.1.0.9")
		})
	})
}

// filler makes a zone larger than its changes, or BIND sends it whole.
func filler(names int) []string {
	records := make([]string, names)
	for i := range records {
		records[i] = fmt.Sprintf("host-%d A 192.0.2.%d", i, i%256)
	}
	return records
}

func shareAName(t *testing.T, primary *rig.Primary, eastNomad, westNomad *rig.Nomad) (east, west *rig.CoreDNS) {
	east = rig.Serve(t, eastNomad, "explain", publishBlock(primary, "east"))
	west = rig.Serve(t, westNomad, "explain", publishBlock(primary, "west", "ttl 20"))
	primary.Await(t, sharedName, dns.TypeA, "10.0.0.1", "10.1.0.1")
	primary.Expect(t, sharedName, dns.TypeAAAA, "2001:db8::1")
	rig.Must(t, rig.CompareRecords(primary.Query(t, sharedName, dns.TypeA).Answer, sharedName+". 20 A 10.0.0.1", sharedName+". 20 A 10.1.0.1"))
	primary.Expect(t, "www._name._nomad."+publishedZone, dns.TypeTXT,
		`"v=1" "owner=east" "ttl=30" "a=10.0.0.1"`, `"v=1" "owner=west" "ttl=20" "a=10.1.0.1" "aaaa=2001:db8::1"`)

	t.Log("Each changes only its own values.")
	eastNomad.Run(t, publishingJob(publishing("www", "10.0.0.2"), publishing("_sip._udp", "10.0.0.3")))
	primary.Await(t, sharedName, dns.TypeA, "10.0.0.2", "10.1.0.1")
	primary.Await(t, "_sip._udp."+publishedZone, dns.TypeSRV, "1 1 8000 10-0-0-3.nomad-addr.example.test.")
	primary.Expect(t, "10-0-0-3.nomad-addr."+publishedZone, dns.TypeA, "10.0.0.3")
	eastNomad.Run(t, publishingJob(publishing("www", "10.0.0.1")))
	primary.Await(t, sharedName, dns.TypeA, "10.0.0.1", "10.1.0.1")
	primary.Await(t, "10-0-0-3.nomad-addr."+publishedZone, dns.TypeA, rig.NXDomain)
	primary.Expect(t, "_sip._udp._name._nomad."+publishedZone, dns.TypeTXT, rig.NXDomain)

	t.Log("A dead cluster leaves the shared name only, and returns.")
	west.Kill(t)
	primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
	primary.Expect(t, "west."+publishedZone, dns.TypeA, "10.1.0.9")
	east.AwaitMetric(t, 1, "coredns_nomad_publish_dead_owners")
	west.Start(t)
	primary.Await(t, sharedName, dns.TypeA, "10.0.0.1", "10.1.0.1")

	t.Log("A record that is deleted by hand comes back.")
	primary.Edit(t, []string{sharedName + ". A 10.0.0.1"}, nil)
	primary.Await(t, sharedName, dns.TypeA, "10.0.0.1", "10.1.0.1")
	east.AwaitMetric(t, 1, "coredns_nomad_publish_repairs_total")

	t.Log("Idle beats transfer only what has changed.")
	whole := east.Metric(t, "coredns_nomad_publish_whole_transfers_total")
	awaitBeats(t, primary, "east", 3)
	east.AwaitMetric(t, whole, "coredns_nomad_publish_whole_transfers_total")
	return east, west
}

func TestPeersPublishAsOne(t *testing.T) {
	t.Parallel()
	nomad, primary := rig.StartNomad(t, rig.NomadOptions{}), rig.StartBINDPrimary(t, publishedZone)
	start := func(lines ...string) (servers []*rig.CoreDNS) {
		for range 3 {
			servers = append(servers, rig.Serve(t, nomad, publishBlock(primary, "east", lines...)))
		}
		return servers
	}
	change := func(address string) {
		t.Helper()
		nomad.Run(t, publishingJob(publishing("www", address)))
		primary.Await(t, sharedName, dns.TypeA, address)
	}

	t.Log("With a beat an hour, only the change itself can have caused a write.")
	servers := start("heartbeat 1h", "expire 5h")
	change("10.0.0.1")
	writer, others := awaitWriter(t, servers...)

	t.Log("A reload keeps the lease, whether it succeeds or not.")
	_, id := readBeat(t, primary, "east")
	block := publishBlock(primary, "east", "heartbeat 1h", "expire 5h", "ttl 7")
	writer.SetCorefile(t, rig.Corefile(block))
	rig.Must(t, writer.Reload(t))
	change("10.0.0.2")
	takenPort := rig.Port(t)
	taken, err := net.Listen("tcp", rig.Loopback(takenPort))
	rig.Must(t, err)
	defer taken.Close()
	writer.SetCorefile(t, rig.Corefile(block)+fmt.Sprintf("taken.test:%d {\nbind 127.0.0.1\n}\n", takenPort))
	if writer.Reload(t) == nil {
		t.Fatal("a reload onto a port in use succeeded")
	}
	change("10.0.0.3")
	rig.Must(t, rig.CompareRecords(primary.Query(t, sharedName, dns.TypeA).Answer, sharedName+". 7 A 10.0.0.3"))
	if _, after := readBeat(t, primary, "east"); after != id {
		t.Errorf("the lease went from %s to %s", id, after)
	}
	for _, other := range others {
		if lines := other.LogLines("Published"); len(lines) > 0 {
			t.Errorf("a standby wrote: %q", lines)
		}
	}

	t.Log("A writer that stops removes nothing, and the next change does not wait for a beat.")
	writer.Stop(t)
	primary.Expect(t, sharedName, dns.TypeA, "10.0.0.3")
	change("10.0.0.4")
	writer, others = awaitWriter(t, others...)
	others[0].Stop(t)
	writer.Stop(t)

	t.Log("A writer that hangs is replaced, and steps down when it wakes.")
	servers = start()
	writer, _ = awaitWriter(t, servers...)
	writer.Freeze(t)
	change("10.0.0.5")
	writer.Thaw(t)
	writer.WaitForLog(t, "No longer the writer")

	t.Log("So is one that dies.")
	writer, _ = awaitWriter(t, servers...)
	writer.Kill(t)
	change("10.0.0.6")
}

func TestOnlyHubsPublish(t *testing.T) {
	t.Parallel()
	nomad, primary := rig.StartNomad(t, rig.NomadOptions{}), rig.StartBINDPrimary(t, publishedZone)
	group := startPeerGroup(t, nomad, 4, publishBlock(primary, "east"))
	hubs, followers := group.awaitHubs(t, group.peers)
	follower := followers[0].CoreDNS
	awaitPublishStatus(t, follower, "owner=east role=idle")
	requests := follower.Metric(t, "coredns_nomad_publish_requests_total")

	nomad.Run(t, publishingJob(publishing("www", "10.0.0.1")))
	primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
	awaitBeats(t, primary, "east", 2)
	awaitWriter(t, hubs[0].CoreDNS, hubs[1].CoreDNS, hubs[2].CoreDNS)
	follower.AwaitMetric(t, requests, "coredns_nomad_publish_requests_total")

	for _, hub := range hubs {
		hub.Kill(t)
	}
	nomad.Run(t, publishingJob(publishing("www", "10.0.0.2")))
	primary.Await(t, sharedName, dns.TypeA, "10.0.0.2")
}

func TestPublishingLeavesOthersAlone(t *testing.T) {
	t.Parallel()
	const laterClaim = `"v=3" "owner=next" "set=10.9.9.9"`
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	var many []string
	for i := range 101 {
		many = append(many, fmt.Sprintf("10.2.0.%d", i+1))
	}
	behindNAT := publishing("nat", "10.0.0.1")
	behindNAT[0].Tags = append(behindNAT[0].Tags, "dns.publish.address=203.0.113.7")
	odd := rig.Service{Name: "odd", Address: "10.0.0.1", Port: 80, Tags: []string{
		"dns.publish=www.example.org", "dns.publish=east._owner._nomad.example.test", `dns.publish=a b\"; 1 NS x.example.test`,
	}}
	job := publishingJob(publishing("many", many...), behindNAT, []rig.Service{odd})
	for _, name := range []string{"www", "legacy", "alias", "mail", "in.child", "later", "denied", "*.apps"} {
		job.Services = append(job.Services, publishing(name, "10.0.0.1")...)
	}
	tenant := publishingJob(publishing("cart.shop", "10.3.0.1"), publishing("www", "10.3.0.2"))
	tenant.Namespace = "shop"
	nomad.Run(t, job, tenant)

	records := []string{"legacy A 192.0.2.1", "alias CNAME legacy", "mail MX 1 legacy", "child NS ns", "later._name._nomad TXT " + laterClaim}
	serve := func(t *testing.T, primary *rig.Primary) *rig.CoreDNS {
		server := rig.Serve(t, nomad, "explain", publishBlock(primary, "east", "allow default *", "allow shop *.shop"))
		primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
		primary.Await(t, "cart.shop."+publishedZone, dns.TypeA, "10.3.0.1")
		primary.Await(t, "nat."+publishedZone, dns.TypeA, "203.0.113.7")
		primary.Await(t, "x.apps."+publishedZone, dns.TypeA, "10.0.0.1")
		for _, line := range []string{
			"published=www.example.test.: 1 of 1 values",
			"foreign=legacy.example.test.: it holds A 192.0.2.1, which no owner claims",
			"foreign=alias.example.test.: it holds CNAME legacy.example.test.",
			"published=mail.example.test.",
			"foreign=in.child.example.test.: an NS or DNAME record at child.example.test.",
			"unreadable=later.example.test.: cannot read a record at later._name._nomad.example.test.: it starts with 'v=3'",
			"rejected=shop/www: 'www.example.test': no allow line gives it to the namespace 'shop'",
			"rejected=default/odd: 'www.example.org': it is not in the zone",
			"'east._owner._nomad.example.test': the name is reserved",
			"x.example.test': it is not a domain name",
		} {
			awaitPublishStatus(t, server, line)
		}
		primary.Expect(t, "legacy."+publishedZone, dns.TypeA, "192.0.2.1")
		primary.Expect(t, "alias."+publishedZone, dns.TypeCNAME, "legacy.example.test.")
		primary.Expect(t, "mail."+publishedZone, dns.TypeA, "10.0.0.1")
		primary.Expect(t, "later."+publishedZone, dns.TypeA, rig.NXDomain)
		primary.Expect(t, "later._name._nomad."+publishedZone, dns.TypeTXT, laterClaim)

		t.Log("A name that keeps being deleted is given up.")
		for range 3 {
			primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
			primary.Edit(t, []string{sharedName + ". A 10.0.0.1"}, nil)
		}
		server.WaitForLog(t, "Cannot publish www.example.test. (contested)")
		awaitBeats(t, primary, "east", 2)
		primary.Expect(t, sharedName, dns.TypeA, rig.NXDomain)
		server.AwaitMetric(t, 1, "coredns_nomad_publish_names", "state=contested")
		return server
	}

	t.Run("in BIND", func(t *testing.T) {
		server := serve(t, rig.StartBINDPrimary(t, publishedZone, records...))
		for name, code := range map[string]string{"denied.example.test.": "REFUSED", "many.example.test.": "SERVFAIL"} {
			server.AwaitMetric(t, 1, "coredns_nomad_publish_failed_name", "name="+name, "state=refused")
			if lines := server.LogLines("Cannot publish "+name, code); len(lines) != 1 {
				t.Errorf("want one line about %s, got %q", name, lines)
			}
		}
	})
	t.Run("in Knot", func(t *testing.T) {
		primary := rig.StartKnotPrimary(t, publishedZone, records...)
		serve(t, primary)
		primary.Expect(t, "many."+publishedZone, dns.TypeA, many...)
	})
}

func TestPublishingTheApexCNAMEsAndAdoptedNames(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	primary := rig.StartBINDPrimary(t, publishedZone, "@ MX 1 ns", "old A 192.0.2.1", "mail MX 1 ns")
	run := func(address string) {
		apex := rig.Service{Name: "apex", Address: "192.0.2.7", Port: 80, Tags: []string{"dns.publish=" + publishedZone}}
		nomad.Run(t, publishingJob([]rig.Service{apex}, publishing("www", address), publishing("mail", "lb.example.org"),
			publishing("old", "192.0.2.1", "192.0.2.2", "10.0.0.1"), publishing("inner", "apex.service.nomad")))
	}
	run("LB.example.org")
	server := rig.Serve(t, nomad, "explain", "resolvers "+primary.Addr, publishBlock(primary, "east", "allow default * @", "adopt old", "exclude 10.0.0.0/8"))
	primary.Await(t, publishedZone, dns.TypeA, "192.0.2.7")
	primary.Expect(t, publishedZone, dns.TypeMX, "1 ns.example.test.")
	primary.Await(t, "old."+publishedZone, dns.TypeA, "192.0.2.1", "192.0.2.2")
	primary.Await(t, sharedName, dns.TypeCNAME, "lb.example.org.")
	awaitPublishStatus(t, server, "foreign=mail.example.test.: it holds a record of type MX")
	awaitPublishStatus(t, server, "rejected=default/inner")

	run("192.0.2.3")
	primary.Await(t, sharedName, dns.TypeA, "192.0.2.3")
	run("other.example.org")
	primary.Await(t, sharedName, dns.TypeCNAME, "other.example.org.")
	server.AwaitMetric(t, 0, "coredns_nomad_publish_repairs_total")
}

func TestPublishingThroughFaults(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	nomad.Run(t, publishingJob(publishing("www", "10.0.0.1")))

	t.Run("a key that is missing, then wrong, then right", func(t *testing.T) {
		primary := rig.StartBINDPrimary(t, publishedZone)
		server := rig.Serve(t, nomad, "explain", publishBlock(primary, "east", "key late.key"))
		server.Expect(t, "www.service.nomad", dns.TypeA, "10.0.0.1")
		server.WaitForLog(t, "Cannot publish in example.test.", "late.key: no such file")

		wrongKey, wrongSecret := rig.NewTSIGKey()
		rig.WriteFile(t, server.Dir, "late.key", wrongKey)
		server.WaitForLog(t, "the primary has another secret for the key nomad-key. (BADSIG)")
		server.AwaitMetric(t, 1, "coredns_nomad_publish_error")
		awaitMetricAbove(t, server, 1, "coredns_nomad_publish_requests_total", "result=bad_key")
		output := publishStatus(t, server)

		rig.WriteFile(t, server.Dir, "late.key", "\ufeff# for Nomad\r\n"+strings.ReplaceAll(primary.KeyText, "\n", "\r\n"))
		primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
		server.AwaitMetric(t, 0, "coredns_nomad_publish_error")
		output += server.Log() + publishStatus(t, server) + fmt.Sprint(server.Scrape(t))
		if !strings.Contains(output, "error=the key cannot be used") || strings.Contains(output, wrongSecret) || strings.Contains(output, primary.Secret) {
			t.Errorf("want the error and no secret:\n%s", output)
		}
	})
	t.Run("a primary that hangs holds up no query and no reload", func(t *testing.T) {
		primary := rig.StartBINDPrimary(t, publishedZone)
		primary.Freeze(t)
		server := rig.Serve(t, nomad, "explain", publishBlock(primary, "east"))
		server.Expect(t, "www.service.nomad", dns.TypeA, "10.0.0.1")
		awaitPublishStatus(t, server, "role=standby")
		rig.Must(t, server.Reload(t))
		if ended := server.Metric(t, "coredns_nomad_publish_requests_total", "result=ok"); ended > 0 {
			t.Errorf("%v requests were answered", ended)
		}
		primary.Thaw(t)
		primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
	})
	t.Run("a zone that is restored from a backup", func(t *testing.T) {
		primary := rig.StartBINDPrimary(t, publishedZone)
		rig.Serve(t, nomad, publishBlock(primary, "east"))
		primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
		primary.Stop(t)
		primary.WriteZone(t)
		rig.Must(t, os.Remove(filepath.Join(primary.Dir, "zone.jnl")))
		primary.Start(t)
		primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
	})
	t.Run("a signed zone", func(t *testing.T) {
		primary := rig.StartSigningBINDPrimary(t, publishedZone)
		server := rig.Serve(t, nomad, "explain", publishBlock(primary, "east"))
		primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
		awaitPublishStatus(t, server, "published=www.example.test.")
		awaitBeats(t, primary, "east", 2)
		server.AwaitMetric(t, 0, "coredns_nomad_publish_repairs_total")
	})
	t.Run("a dry run", func(t *testing.T) {
		primary := rig.StartBINDPrimary(t, publishedZone)
		server := rig.Serve(t, nomad, publishBlock(primary, "east", "dry_run"))
		server.WaitForLog(t, "Dry run, would publish www.example.test.: add A 10.0.0.1")
		awaitMetricAbove(t, server, 2, "coredns_nomad_publish_requests_total", "kind=read")
		server.Stop(t)
		primary.Expect(t, publishedZone, dns.TypeSOA, "ns.example.test. hostmaster.example.test. 1 3600 600 86400 5")
	})
	t.Run("two blocks with one owner", func(t *testing.T) {
		primary := rig.StartBINDPrimary(t, publishedZone)
		other := "other.test:{{.Port}} {\nbind 127.0.0.1\nnomad {\naddress {{.Nomad}}\n%s\n}\n}\n"
		block := publishBlock(primary, "east")
		server := rig.NewCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: rig.Corefile(block) + fmt.Sprintf(other, "namespaces shop\n"+block)})
		if log := server.StartAndFail(t); !strings.Contains(log, "expected an owner for each") {
			t.Errorf("the log is:\n%s", log)
		}
		server.SetCorefile(t, rig.Corefile(block)+fmt.Sprintf(other, block))
		server.Start(t)
		primary.Await(t, sharedName, dns.TypeA, "10.0.0.1")
		server.AwaitMetric(t, 1, "coredns_nomad_publish_writer")
	})
	t.Run("an instance that fails its check", func(t *testing.T) {
		primary := rig.StartBINDPrimary(t, publishedZone)
		well, ill := startCheckedBackend(t, 151, true), startCheckedBackend(t, 152, false)
		nomad.Run(t, rig.Job{ID: "checked", Services: []rig.Service{
			well.service("api", "dns.publish=api.example.test", "dns.publish.address=192.0.2.151"),
			ill.service("api-b", "dns.publish=api.example.test", "dns.publish=last.example.test", "dns.publish.address=192.0.2.152"),
		}})
		server := rig.Serve(t, nomad, "health 1s", "explain", publishBlock(primary, "east"))
		awaitPublishStatus(t, server, "published=api.example.test.: 1 of 2 values")
		primary.Await(t, "api."+publishedZone, dns.TypeA, "192.0.2.151")
		primary.Await(t, "last."+publishedZone, dns.TypeA, "192.0.2.152")
	})
}
