package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The test has a network of its own, so these ports are free.
const (
	resolversCorefile = `.:53 {
	bind 127.0.0.1
	log
	nomad nomad 10.0.0.0/8 {
		address {{.Nomad}}
		resolvers 127.0.0.1:5300
		consul_zone consul
		explain
		cluster eu {
			namespaces shop
		}
		locality near dc9 dc1 eu {service}.other.test.
	}
	forward . 127.0.0.1:5300
}
unloaded:53 {
	bind 127.0.0.1
	nomad {
		address unix://{{.Dir}}/missing.sock
		resolvers 127.0.0.1:5300
		startup_timeout 0s
	}
}
.:5300 {
	bind 127.0.0.1
	file outside.zone
}
`
	// outsideZone stands for the rest of the world.
	outsideZone = `$TTL 60
.                   SOA ns.test. hostmaster.test. 1 60 60 60 60
example.test.       A   192.0.2.1
printer.other.test. A   192.0.2.2
managed.test.       A   192.0.2.3
`
	// unboundMain stands for the main file that unbound is installed with. No key
	// matches its trust anchor, so any zone that is not exempted fails validation.
	unboundMain = `server:
	interface: 127.0.0.1@5353
	username: ""
	chroot: ""
	directory: ""
	pidfile: ""
	use-syslog: no
	qname-minimisation: yes
	qname-minimisation-strict: yes
	harden-below-nxdomain: yes
	trust-anchor: ". DS 1 8 2 0000000000000000000000000000000000000000000000000000000000000000"
	local-zone: "test." nodefault
	domain-insecure: "test."
forward-zone:
	name: "."
	forward-addr: 127.0.0.1@5300
include: nomad.conf
`
)

// everyNameForm has a row for each form of name that an application can ask for.
func everyNameForm(allocation string) []lookupRow {
	const (
		web     = "1 1 80 10-0-0-1-80.addr.nomad."
		primary = "1 1 5432 10-0-1-1-5432.addr.nomad."
		shop    = "1 1 80 10-0-3-1-80.addr.nomad."
		consul  = "1 1 5432 10-0-1-1-5432.addr.consul."
	)
	return []lookupRow{
		{"main form", "A db.service.default.nomad", "10.0.1.1, 10.0.1.2"},
		{"main form SRV", "SRV web.service.default.nomad", web},
		{"tag", "A primary.db.service.default.nomad", "10.0.1.1"},
		{"tag with dots", "A v1.0.1.web.service.default.nomad", "10.0.0.1"},
		{"datacenter", "A primary.db.service.default.dc1.nomad", "10.0.1.1"},
		{"home cluster", "A web.service.default.home.nomad", "10.0.0.1"},
		{"other cluster", "A web.service.shop.eu.nomad", "10.0.3.1"},
		{"locality", "A web.service.default.near.nomad", "10.0.0.1"},
		{"locality with a tag", "SRV primary.db.service.default.near.nomad", primary},
		{"locality's CNAME", "A printer.service.default.near.nomad", "192.0.2.2"},
		{"default namespace", "A web.service.nomad", "10.0.0.1"},
		{"IPv6", "AAAA six.service.nomad", "2001:db8::1"},
		{"hostname", "A managed.service.nomad", "192.0.2.3"},
		{"hostname SRV", "SRV managed.service.nomad", "1 1 5432 managed.test."},
		{"RFC 2782", "SRV _web._tcp.service.nomad", web},
		{"RFC 2782 with a namespace", "SRV _web._udp.service.shop.nomad", shop},
		{"RFC 2782 with a tag and a datacenter", "SRV _db._primary.service.default.dc1.nomad", primary},
		{"RFC 2782 with a locality", "SRV _web._tcp.service.default.near.nomad", web},
		{"forced prefix", "SRV _http._tcp.web.service.shop.nomad", shop},
		{"forced prefix on a tag", "SRV _sql._udp.primary.db.service.default.nomad", primary},
		{"stock plugin's form", "A web.shop.service.nomad", "10.0.3.1"},
		{"stock plugin's form with a tag", "SRV primary.db.default.service.nomad", primary},
		{"two labels", "A web.shop.nomad", "10.0.3.1"},
		{"instance", "A 10-0-1-2-5433.addr.nomad", "10.0.1.2"},
		{"IPv6 instance", "AAAA 2001-db8-0-0-0-0-0-1-8080.addr.nomad", "2001:db8::1"},
		{"job", "A store.job.shop.nomad", "10.0.3.1, 10.0.3.2"},
		{"job in a datacenter", "A store.job.shop.dc1.nomad", "10.0.3.1, 10.0.3.2"},
		{"job's service", "A web.store.job.shop.nomad", "10.0.3.1"},
		{"job's service, RFC 2782", "SRV _web._tcp.store.job.shop.nomad", shop},
		{"allocation", "A " + allocation + ".alloc.shop.nomad", "10.0.3.1, 10.0.3.2"},
		{"allocation by its short ID", "A " + allocation[:8] + ".alloc.shop.dc1.nomad", "10.0.3.1, 10.0.3.2"},
		{"allocation's service", "SRV web." + allocation[:8] + ".alloc.shop.nomad", shop},
		{"name server", "A ns.addr.nomad", "127.0.0.1"},
		{"Consul", "A web.service.consul", "10.0.0.1"},
		{"Consul with a tag and a datacenter", "A primary.db.service.dc1.consul", "10.0.1.1"},
		{"Consul, RFC 2782", "SRV _db._primary.service.consul", consul},
		{"Consul, RFC 2782 without the keyword", "SRV _db._primary.dc1.consul", consul},
		{"Consul instance", "A 10-0-1-1-5432.addr.consul", "10.0.1.1"},
		{"reverse", "PTR 10.0.0.1", "web.service.default.nomad."},
		{"mixed case", "A Web.Service.Default.NOMAD", "10.0.0.1"},
		{"missing service", "A nope.service.default.nomad", rig.NXDomain},
		{"outside name", "A example.test", "192.0.2.1"},
	}
}

func TestResolvers(t *testing.T) {
	t.Parallel()
	rig.Tool(t, "nomad")
	muslGCC, unbound := rig.Tool(t, "musl-gcc"), rig.Tool(t, "unbound")
	if !rig.Isolated(t) {
		return
	}

	nomad := rig.StartNomad(t, rig.NomadOptions{})
	store := rig.Job{ID: "store", Namespace: "shop", Services: []rig.Service{
		{Name: "web", Address: "10.0.3.1", Port: 80}, {Name: "cart", Address: "10.0.3.2", Port: 81},
	}}
	nomad.Run(t, store, rig.Job{ID: "site", Services: append(rig.Instances("many", 100),
		rig.Service{Name: "web", Address: "10.0.0.1", Port: 80, Tags: []string{"v1.0.1"}},
		rig.Service{Name: "db", Address: "10.0.1.1", Port: 5432, Tags: []string{"primary"}},
		rig.Service{Name: "db", Address: "10.0.1.2", Port: 5433},
		rig.Service{Name: "six", Address: "2001:db8::1", Port: 8080},
		rig.Service{Name: "managed", Address: "managed.test", Port: 5432},
	)})
	forms := everyNameForm(nomad.Registrations(t, store)[0].AllocID)

	server := rig.NewCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: resolversCorefile})
	rig.WriteFile(t, server.Dir, "outside.zone", outsideZone)
	server.DNS = rig.DNSAt("127.0.0.1:53")
	server.Start(t)
	server.Await(t, "managed.service.nomad", dns.TypeA, "192.0.2.3")
	server.Await(t, "web.service.shop.eu.nomad", dns.TypeA, "10.0.3.1")

	t.Run("unbound", func(t *testing.T) { testUnbound(t, unbound, server, forms) })
	t.Run("glibc", func(t *testing.T) { testStubResolver(t, buildCLookup(t, "gcc", "-lresolv"), forms) })
	t.Run("musl", func(t *testing.T) {
		lookup := buildCLookup(t, muslGCC, "-static")
		lookup.musl = true
		testStubResolver(t, lookup, forms)
	})
	t.Run("Go", func(t *testing.T) { testStubResolver(t, stubResolver{program: rig.BuildProgram(t, "lookup")}, forms) })
}

// documentedBlock returns the one block of a page that is fenced as language.
func documentedBlock(t *testing.T, page, language string) string {
	t.Helper()
	blocks := slices.DeleteFunc(rig.ReadPage(t, page).Blocks, func(b rig.Block) bool { return b.Language != language })
	if len(blocks) != 1 {
		t.Fatalf("%s has %d %s blocks, want one", page, len(blocks), language)
	}
	return blocks[0].Text
}

func testUnbound(t *testing.T, binary string, server *rig.CoreDNS, forms []lookupRow) {
	unbound := rig.NewProcess(t, binary, "-d", "-c", "main.conf")
	rig.WriteFile(t, unbound.Dir, "main.conf", unboundMain)
	stubs := rig.ReadFile(t, "deploy/unbound.conf") + documentedBlock(t, "docs/resolvers.md", "unbound")
	rig.WriteFile(t, unbound.Dir, "nomad.conf", strings.ReplaceAll(stubs, "10.0.0.11", "127.0.0.1"))
	server.ClearLog()
	unbound.Start(t)
	unbound.WaitForPort(t, 5353)
	client := rig.DNSAt("127.0.0.1:5353")

	for _, row := range slices.Concat(forms, []lookupRow{
		{"every datacenter", "A web.service.default.*.nomad", "10.0.0.1"},
		{"wildcard tag", "A *.db.service.default.nomad", "10.0.1.1, 10.0.1.2"},
		{"apex", "NS nomad", "ns.addr.nomad."},
	}) {
		t.Run(row.name, func(t *testing.T) {
			qtype, name, _ := strings.Cut(row.question, " ")
			if reverse, err := dns.ReverseAddr(name); err == nil {
				name = reverse
			}
			reply := client.Query(t, name, dns.StringToType[qtype])
			reply.Answer = slices.DeleteFunc(reply.Answer, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeCNAME })
			if got := strings.Join(rig.Outcome(reply), ", "); got != row.want {
				t.Errorf("%s: got %s, want %s", row.question, got, row.want)
			}
		})
	}
	for _, name := range []string{"_status.nomad", "_why.web.service.default.nomad"} {
		if reply := client.OverTCP().Query(t, name, dns.TypeTXT); len(reply.Answer) == 0 {
			t.Errorf("TXT %s: got %s", name, rig.Outcome(reply))
		}
	}
	if got := len(client.OverTCP().Query(t, "many.service.nomad", dns.TypeSRV).Answer); got != 100 {
		t.Errorf("got %d of 100 SRV records", got)
	}
	// Only a resolver that minimises asks this.
	server.WaitForLog(t, `"A IN _tcp.service.nomad. `)
}

// stubResolver is a program that looks names up as applications do.
type stubResolver struct {
	program string
	musl    bool
}

func buildCLookup(t *testing.T, compiler, flag string) stubResolver {
	t.Helper()
	program := filepath.Join(rig.Dir(t), "lookup")
	rig.Compile(t, compiler, "-o", program, "test/programs/lookup.c", flag)
	return stubResolver{program: program}
}

func (r stubResolver) lookUp(t *testing.T, question string) []string {
	t.Helper()
	cmd := exec.Command(r.program, strings.Fields(question)...)
	cmd.Env = []string{} // RES_OPTIONS and LOCALDOMAIN override resolv.conf
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", question, err, out)
	}
	return slices.Sorted(strings.SplitSeq(strings.TrimSpace(string(out)), "\n"))
}

func (r stubResolver) expect(t *testing.T, rows ...lookupRow) {
	t.Helper()
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			if got := strings.Join(r.lookUp(t, row.question), ", "); got != row.want {
				t.Errorf("%s: got %s, want %s", row.question, got, row.want)
			}
		})
	}
}

func testStubResolver(t *testing.T, r stubResolver, forms []lookupRow) {
	short := []lookupRow{
		{"bare service", "A db", "10.0.1.1, 10.0.1.2"},
		{"bare IPv6 service", "AAAA six", "2001:db8::1"},
		{"tag and service", "A primary.db", "10.0.1.1"},
		{"bare name that is missing", "A nope", rig.NXDomain},
	}
	if !r.musl { // its res_search ignores the search list
		short = append(short, lookupRow{"bare SRV", "SRV _db._primary", "1 1 5432 10-0-1-1-5432.addr.nomad."})
	}

	t.Run("documented resolv.conf", func(t *testing.T) {
		rig.SetResolvConf(t, documentedBlock(t, "docs/resolvers.md", "resolv"))
		r.expect(t, slices.Concat(forms, short)...)
	})

	t.Run("every name tried in two search domains first", func(t *testing.T) {
		rig.SetResolvConf(t, "nameserver 127.0.0.1\nsearch service.default.nomad other.test\noptions ndots:10\n")
		r.expect(t, slices.Concat(forms, short)...)
		r.expect(t, lookupRow{"name in the second domain", "A printer", "192.0.2.2"})
	})

	t.Run("more addresses than fit in UDP", func(t *testing.T) {
		want := 100
		if r.musl { // before 1.2.4 it takes what fits in 512 bytes
			want = 29
		}
		if got := r.lookUp(t, "A many.service.nomad"); len(got) < want {
			t.Errorf("got %d addresses, want %d: %s", len(got), want, got)
		}
	})

	if !r.musl { // it gives up at SERVFAIL
		t.Run("search domain without data", func(t *testing.T) {
			rig.SetResolvConf(t, "nameserver 127.0.0.1\nsearch service.default.unloaded\noptions ndots:2\n")
			r.expect(t, lookupRow{"outside name", "A example.test", "192.0.2.1"})
		})
	}
}
