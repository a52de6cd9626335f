package names

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

var testZones = Zones{
	NewZone("nomad.", "dflt"), NewZone("service.stock.", "dflt"), NewConsulZone("consul.", "dflt"),
	NewZone("in-addr.arpa.", "dflt"), NewZone("ip6.arpa.", "dflt"), NewZone(".", "dflt"),
}

func reading(name Name) string {
	switch name.Kind {
	case Endpoint:
		return name.Endpoint.String()
	case Pointer:
		return name.Network().String()
	case Why:
		return "why"
	case Instances:
	default:
		return map[Kind]string{Nothing: "nothing", Apex: "apex", NameServer: "name server", Status: "status"}[name.Kind]
	}
	var fields []string
	for _, field := range [][2]string{
		{"tag", name.Tag}, {"service", name.Service}, {[]string{"", "job", "alloc"}[name.Group], name.ID}, {"in", name.Namespace}, {"at", name.Where},
	} {
		if field[1] != "" {
			fields = append(fields, field[0]+" "+field[1])
		}
	}
	if name.SRVOnly {
		fields = append(fields, "SRV")
	}
	return strings.Join(fields, ", ")
}

var readings = map[string]string{
	"nomad":                           "apex",
	"web.service.prod.nomad":          "service web, in prod",
	"web.service.prod.dc1.nomad":      "service web, in prod, at dc1",
	"v1.2.web.service.prod.*.nomad":   "tag v1.2, service web, in prod, at *",
	"*.web.service.prod.nomad":        "service web, in prod",
	"web.service.nomad":               "service web, in dflt",
	"primary.db.service.nomad":        "service primary, in db",
	"a.b.web.prod.service.nomad":      "tag a.b, service web, in prod",
	"web.prod.nomad":                  "service web, in prod",
	"web.addr.nomad":                  "service web, in addr",
	"web.job.nomad":                   "service web, in job",
	"web.service.service.nomad":       "service web, in service",
	"service.service.prod.nomad":      "service service, in prod",
	"web.service.prod.service.nomad":  "service web, in prod, at service",
	"web.service.job.alloc.nomad":     "service web, in job, at alloc",
	"*.service.prod.nomad":            "nothing",
	"web.service.*.nomad":             "nothing",
	"web.service.prod.dc1.more.nomad": "nothing",
	`web\.x.service.prod.nomad`:       "nothing",
	"web.nomad":                       "nothing",

	"_web._tcp.service.nomad":                "service web, in dflt, SRV",
	"_web._udp.service.prod.dc1.nomad":       "service web, in prod, at dc1, SRV",
	"_web._blue.service.prod.nomad":          "tag blue, service web, in prod, SRV",
	"_why._tcp.service.nomad":                "service why, in dflt, SRV",
	"_http._tcp.blue.web.service.prod.nomad": "tag blue, service web, in prod, SRV",
	"_http._udp.web.prod.nomad":              "service web, in prod, SRV",
	"_http._blue.web.service.prod.nomad":     "nothing",
	"_a._tcp._b._tcp.service.nomad":          "nothing",
	"_a._tcp._b._tcp.web.service.prod.nomad": "nothing",
	"_._tcp.service.nomad":                   "nothing",
	"_web._.service.nomad":                   "nothing",
	"_tcp.service.nomad":                     "nothing",

	"shop.job.prod.nomad":               "job shop, in prod",
	"web.shop.job.prod.dc1.nomad":       "service web, job shop, in prod, at dc1",
	"_web._blue.shop.job.prod.nomad":    "tag blue, service web, job shop, in prod, SRV",
	"_x._tcp.web.shop.job.prod.nomad":   "service web, job shop, in prod, SRV",
	"blue.web.shop.job.prod.nomad":      "nothing",
	"web.0a1b2c3d.alloc.prod.dc1.nomad": "service web, alloc 0a1b2c3d, in prod, at dc1",

	"10-0-5-82-31477.addr.nomad":         "10.0.5.82:31477",
	"2001-db8-0-0-0-0-0-1-80.addr.nomad": "[2001:db8::1]:80",
	"2001-db8--1-80.addr.nomad":          "service 2001-db8--1-80, in addr",
	"10-0-5-82-65536.addr.nomad":         "service 10-0-5-82-65536, in addr",
	"x.10-0-5-82-80.addr.nomad":          "nothing",
	"ns.addr.nomad":                      "name server",
	"_status.nomad":                      "status",
	"_status.x.nomad":                    "nothing",
	"_why._web._tcp.service.nomad":       "why",
	"service.stock":                      "apex",
	"web.service.stock":                  "service web, in dflt",
	"web.prod.service.stock":             "service web, in prod",
	"_web._tcp.service.stock":            "service web, in dflt, SRV",
	"10-0-5-82-80.addr.service.stock":    "10.0.5.82:80",
	"_status.service.stock":              "status",
	"primary.db.service.consul":          "tag primary, service db, in dflt",
	"db.service.dc1.consul":              "service db, in dflt, at dc1",
	"_db._primary.consul":                "tag primary, service db, in dflt, SRV",
	"_db._tcp.dc1.consul":                "service db, in dflt, at dc1, SRV",
	"_db._tcp.service.dc1.consul":        "service db, in dflt, at dc1, SRV",
	"db.prod.consul":                     "nothing",
	"82.5.0.10.in-addr.arpa":             "10.0.5.82/32",
	"0.10.in-addr.arpa":                  "10.0.0.0/16",
	"256.10.in-addr.arpa":                "nothing",
	"b.d.0.1.0.0.2.ip6.arpa":             "2001:db0::/28",
	"web.service.prod":                   "service web, in prod",
	"_status":                            "status",
}

func TestParse(t *testing.T) {
	for name, want := range readings {
		if got := reading(testZones.Match(name + ".").Parse(name + ".")); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestZoneBoundaryRespectsEscapes(t *testing.T) {
	for name, want := range map[string]bool{"nomad.": true, "a.nomad.": true, `a\\.nomad.`: true, `a\.nomad.`: false, "anomad.": false, ".": false} {
		if testZones[0].Contains(name) != want {
			t.Errorf("Contains(%q) is not %t", name, want)
		}
	}
}

func TestEndpointNamesReadBack(t *testing.T) {
	for _, text := range []string{"0.0.0.1:1", "255.255.255.255:65535", "[::1]:80", "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535"} {
		endpoint, zone := netip.MustParseAddrPort(text), &testZones[0]
		if got := zone.Parse(zone.NameOf(endpoint)); got.Endpoint != endpoint {
			t.Errorf("%s reads as %s", zone.NameOf(endpoint), reading(got))
		}
	}
}

func TestSpellLeavesOutWhatReadsOtherwise(t *testing.T) {
	got := fmt.Sprint(slices.Collect(testZones[0].Spell(Selector{Service: "web", Namespace: "service", Tag: "a"})))
	if want := "[a.web.service.service.nomad. a.web.service.service.nomad. _web._a.service.service.nomad.]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzParse(f *testing.F) {
	for name := range readings {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// Only what a message can carry reaches the grammar.
		packed := make([]byte, 256)
		if _, err := dns.PackDomainName(dns.Fqdn(text), packed, 0, nil, false); err != nil {
			return
		}
		qname, _, err := dns.UnpackDomainName(packed, 0)
		if err != nil {
			return
		}
		qname = strings.ToLower(qname)
		zone := testZones.Match(qname)
		zone.Below(qname)
		switch name := zone.Parse(qname); {
		case name.Kind == Why && !zone.Contains(Subject(qname)):
			t.Fatalf("%q asks about %q, outside the zone", qname, Subject(qname))
		case name.Kind != Instances:
		case !IsLabel(name.Namespace) || !isWhere(name.Where) || !IsLabel(name.Service) && !IsLabel(name.ID):
			t.Fatalf("%q reads as %s", qname, reading(name))
		case !strings.Contains(qname, name.Tag) || !strings.Contains(qname, name.Service) || strings.Contains(qname, `\`):
			t.Fatalf("%q reads as %s, which it does not say", qname, reading(name))
		}
	})
}
