package virtual

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

func planOf(service view.Service, previous routes) (*plan, notes) {
	return planner{
		prefix: testRange, node: thisNode,
		isBroadcast: func(at address) bool { return at.String() == "10.0.0.255" },
		locate: func(registered target) target {
			if registered.port == 31000 {
				return targetAt("172.26.64.2:5432")
			}
			return registered
		},
	}.plan(service, previous, widest)
}

func routesOf(service view.Service, previous routes) routes {
	made, _ := planOf(service, previous)
	return made.routes
}

func viewOf(t *testing.T, instances ...string) view.Service {
	w := newWorld(t, "")
	w.register(serviceOf("db", instances...))
	return w.live.Current().Service(partsOf("db"))
}

func TestPlans(t *testing.T) {
	for name, row := range map[string]struct{ instances, routes, note string }{
		"equal":                  {"10.0.0.1:1, 10.0.0.2:2", "0: 10.0.0.1:1*1 10.0.0.2:2*1", ""},
		"weights are reduced":    {"10.0.0.1:1 dns.weight=90, 10.0.0.2:2 dns.weight=10", "0: 10.0.0.1:1*9 10.0.0.2:2*1", ""},
		"weights are rounded":    {"10.0.0.1:1 dns.weight=255, 10.0.0.2:2 dns.weight=254, 10.0.0.3:3", "0: 10.0.0.1:1*130 10.0.0.2:2*129 10.0.0.3:3*1", ""},
		"lowest priority":        {"10.0.0.1:1 dns.priority=5, 10.0.0.2:2", "0: 10.0.0.2:2*1", ""},
		"priority of the usable": {"[fd00::1]:1 dns.priority=0, 10.0.0.2:2", "0: 10.0.0.2:2*1", "no IPv4 address"},
		"no port":                {"10.0.0.1:0", "", "it has no port"},
		"port out of range":      {"10.0.0.1:70000, 10.0.0.2:2", "0: 10.0.0.2:2*1", "it has no port"},
		"in the range":           {"10.64.0.1:1", "", "itself a virtual one"},
		"loopback":               {"127.0.0.1:1, 127.0.0.1:2 local", "0: 127.0.0.1:2*1", "loopback of another node"},
		"unresolved hostname":    {"db.example.test:1", "", "no IPv4 address"},

		"tied ports":           {"10.0.0.1:1 alloc=a dns.port=80, 10.0.0.1:2 alloc=a DNS.Port=443", "80: 10.0.0.1:1*1; 443: 10.0.0.1:2*1", ""},
		"two ports for one":    {"10.0.0.1:1 dns.port=80 dns.port=81 dns.port=80", "80: 10.0.0.1:1*1; 81: 10.0.0.1:1*1", ""},
		"registered twice":     {"10.0.0.1:1 dns.port=80, 10.0.0.1:1 dns.port=81, 10.0.0.1:1", "80: 10.0.0.1:1*1; 81: 10.0.0.1:1*1", ""},
		"priority by port":     {"10.0.0.1:1 dns.port=80, 10.0.0.2:2 dns.port=81 dns.priority=9", "80: 10.0.0.1:1*1; 81: 10.0.0.2:2*1", ""},
		"untagged are out":     {"10.0.0.1:1 alloc=a dns.port=80, 10.0.0.1:2 alloc=a", "80: 10.0.0.1:1*1", "it has none"},
		"bad tag hurts itself": {"10.0.0.1:1 dns.port=http, 10.0.0.2:2", "0: 10.0.0.2:2*1", `value "http"`},
		"port zero":            {"10.0.0.1:1 dns.port=0", "", "expected 1 to 65535"},
		"too many ports":       {"10.0.0.1:1" + strings.Repeat(" dns.port=1", maxPorts+1), "", "at most 64"},
		"several ports":        {"10.0.0.1:1 alloc=a, 10.0.0.1:2 alloc=a", "ambiguous", "several ports"},

		"a port for each protocol": {"10.0.0.1:1 alloc=a dns.port=514/udp, 10.0.0.1:2 alloc=a dns.port=514/TCP", "514/tcp: 10.0.0.1:2*1; 514/udp: 10.0.0.1:1*1", ""},
		"one protocol and both":    {"10.0.0.1:1 dns.port=53/udp, 10.0.0.2:2 dns.port=53", "53/tcp: 10.0.0.2:2*1; 53/udp: 10.0.0.1:1*1 10.0.0.2:2*1", ""},
		"unknown protocol":         {"10.0.0.1:1 dns.port=53/sctp", "", "/tcp or /udp"},

		"a canary brings a tag":         {"10.0.0.1:1 alloc=1 label=main, 10.0.0.2:2 alloc=2 label=main dns.port=80 newer", "0: 10.0.0.1:1*1; 80: 10.0.0.1:1*1 10.0.0.2:2*1", ""},
		"a canary brings a second port": {"10.0.0.1:1 alloc=a, 10.0.0.2:2 alloc=b, 10.0.0.2:3 alloc=b", "0: 10.0.0.1:1*1", "several ports"},
		"a canary lacks the tag":        {"10.0.0.1:1 alloc=1 label=main dns.port=80, 10.0.0.2:2 alloc=2 label=main newer", "80: 10.0.0.1:1*1", "it has none"},
		"a canary brings both": {
			"10.0.0.1:1 alloc=1 label=main, 10.0.0.2:2 alloc=2 label=main dns.port=80 newer, 10.0.0.2:3 alloc=2 label=admin dns.port=81 newer",
			"0: 10.0.0.1:1*1; 80: 10.0.0.1:1*1 10.0.0.2:2*1; 81: 10.0.0.1:1*1 10.0.0.2:3*1", "",
		},
		"a side port that is left last": {
			"10.0.0.1:1 alloc=1 label=admin, 10.0.0.2:2 alloc=2 label=main dns.port=80, 10.0.0.2:3 alloc=2 label=admin", "80: 10.0.0.2:2*1", "it has none",
		},

		"not one host":     {"169.254.1.1:1, 224.0.0.1:1, 255.255.255.255:1, 10.0.0.255:1, 0.1.2.3:1, 10.0.0.2:2", "0: 10.0.0.2:2*1", "not that of one host"},
		"mapped here":      {"10.0.0.1:31000 local", "0: 172.26.64.2:5432*1", ""},
		"mapped elsewhere": {"10.0.0.2:31000", "0: 10.0.0.2:31000*1", ""},
	} {
		made, left := planOf(viewOf(t, strings.Split(row.instances, ", ")...), nil)
		got := shares(made.routes)
		if made.ambiguous {
			got += "ambiguous"
		}
		expect(t, name, got, row.routes)
		if notes := strings.Join(left, "\n"); !strings.Contains(notes, row.note) || (notes == "") != (row.note == "") {
			t.Errorf("%s: the notes are %q, want %q", name, notes, row.note)
		}
	}
}

func TestUntaggedInstanceNeverStandsInForAFailingTaggedOne(t *testing.T) {
	service := viewOf(t, "10.0.0.2:1 alloc=a dns.port=80", "10.0.0.2:2 alloc=a")
	service.Served = viewOf(t, "10.0.0.2:2 alloc=a").Served
	expect(t, "routes", shares(routesOf(service, nil)), "")
}

func TestHostnameLeadsToItsIPv4Addresses(t *testing.T) {
	service := viewOf(t, "db.example.test:5")
	resolved := *service.Instances[0]
	resolved.Host = &catalog.Host{Result: hostnames.Result{Addrs: []netip.Addr{
		netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("::ffff:10.0.0.2"), netip.MustParseAddr("fd00::1"),
	}}}
	service.Served = []catalog.Member{{Instance: &resolved, Weight: 1}}
	expect(t, "routes", shares(routesOf(service, nil)), "0: 10.0.0.1:5*1 10.0.0.2:5*1")
}

func TestOneInstanceOfManyChangesFewSlots(t *testing.T) {
	var all []string
	for port := range 500 {
		all = append(all, fmt.Sprint("10.0.0.1:", port+1))
	}
	previous := routesOf(viewOf(t, all...), nil)
	for _, next := range [][]string{all[1:], append([]string{"10.0.0.2:1"}, all[1:]...), all} {
		made, moved := routesOf(viewOf(t, next...), previous), 0
		for i, slot := range made[0].slots {
			if i >= len(previous[0].slots) || previous[0].slots[i] != slot {
				moved++
			}
		}
		if moved > 1 || shares(made) != shares(routesOf(viewOf(t, next...), nil)) {
			t.Errorf("%d of %d slots moved, or some were lost", moved, len(next))
		}
		previous = made
	}
}
