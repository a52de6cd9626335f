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

func testPlanner() planner {
	return planner{prefix: testRange, node: thisNode, mapped: func(local localInstance) (netip.AddrPort, bool) {
		if local.alloc == "bridged" {
			return netip.MustParseAddrPort("172.26.64.2:5432"), true
		}
		return local.registered, local.alloc != "unread"
	}}
}

func viewOf(t *testing.T, instances ...string) view.Service {
	w := newWorld(t, "")
	w.register(serviceOf("db", instances...))
	return w.live.Current().Service(keyOf("db"))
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
		"untagged are out":     {"10.0.0.1:1 dns.port=80, 10.0.0.2:2", "80: 10.0.0.1:1*1", "it has none"},
		"bad tag hurts itself": {"10.0.0.1:1 dns.port=http, 10.0.0.2:2", "0: 10.0.0.2:2*1", `value "http"`},
		"port zero":            {"10.0.0.1:1 dns.port=0", "", "expected 1 to 65535"},
		"too many ports":       {"10.0.0.1:1" + strings.Repeat(" dns.port=1", maxPorts+1), "", "at most 64"},
		"several ports":        {"10.0.0.1:1 alloc=a, 10.0.0.1:2 alloc=a, 10.0.0.2:3", "ambiguous", ""},

		"mapped here":         {"10.0.0.1:1 local alloc=bridged", "0: 172.26.64.2:5432*1", ""},
		"mapped elsewhere":    {"10.0.0.2:1 alloc=bridged", "0: 10.0.0.2:1*1", ""},
		"unread with others":  {"10.0.0.1:1 local alloc=unread, 10.0.0.2:2", "0: 10.0.0.2:2*1", ""},
		"unread beats backup": {"10.0.0.1:1 local alloc=unread, 10.0.0.2:2 dns.priority=2", "0: 10.0.0.1:1*1", ""},
	} {
		made := testPlanner().plan(viewOf(t, strings.Split(row.instances, ", ")...), nil)
		got := shares(made.routes)
		if made.ambiguous {
			got += "ambiguous"
		}
		expect(t, name, got, row.routes)
		if notes := strings.Join(made.notes, "\n"); !strings.Contains(notes, row.note) || (notes == "") != (row.note == "") {
			t.Errorf("%s: the notes are %q, want %q", name, notes, row.note)
		}
	}
}

func TestUntaggedInstanceNeverStandsInForAFailingTaggedOne(t *testing.T) {
	service := viewOf(t, "10.0.0.1:1 dns.port=80", "10.0.0.2:2")
	service.Served = viewOf(t, "10.0.0.2:2").Served
	expect(t, "routes", shares(testPlanner().plan(service, nil).routes), "")
}

func TestHostnameLeadsToItsIPv4Addresses(t *testing.T) {
	service := viewOf(t, "db.example.test:5")
	resolved := *service.Instances[0]
	resolved.Host = &catalog.Host{Result: hostnames.Result{Addrs: []netip.Addr{
		netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("::ffff:10.0.0.2"), netip.MustParseAddr("fd00::1"),
	}}}
	service.Served = []catalog.Member{{Instance: &resolved, Weight: 1}}
	expect(t, "routes", shares(testPlanner().plan(service, nil).routes), "0: 10.0.0.1:5*1 10.0.0.2:5*1")
}

func TestOneInstanceOfManyChangesFewSlots(t *testing.T) {
	var all []string
	for port := range 500 {
		all = append(all, fmt.Sprint("10.0.0.1:", port+1))
	}
	previous := testPlanner().plan(viewOf(t, all...), nil).routes
	for _, next := range [][]string{all[1:], append([]string{"10.0.0.2:1"}, all[1:]...), all} {
		made, moved := testPlanner().plan(viewOf(t, next...), previous).routes, 0
		for i, slot := range made[anyPort] {
			if i >= len(previous[anyPort]) || previous[anyPort][i] != slot {
				moved++
			}
		}
		if moved > 1 || shares(made) != shares(testPlanner().plan(viewOf(t, next...), nil).routes) {
			t.Errorf("%d of %d slots moved, or some were lost", moved, len(next))
		}
		previous = made
	}
}
