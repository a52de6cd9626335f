package publish

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func readOne(namespace string, tags ...string) (records []desiredRecord, rejections []string) {
	s := Settings{Zone: "example.test.", OtherZones: []string{"sub.example.test.", "other.test."}, Allow: []Rule{
		{"default", "*"}, {"shop", "shop"}, {"shop", "*.shop"}, {AnyNamespace, "demo-*"}, {"site", Apex},
	}}
	records = slices.Collect(s.readService(namespace, []Instance{{
		Registration: &registry.Registration{Tags: tags}, IP: netip.MustParseAddr("10.0.0.1"), Port: 80, Priority: 2, Weight: 3,
	}}, &rejections))
	return records, rejections
}

func TestTags(t *testing.T) {
	for _, row := range []struct{ namespace, tags, want string }{
		{"default", " DNS.Publish = WWW.Example.Test. ", "www.example.test. A 10.0.0.1"},
		{"default", "dns.publish=*.example.test", "*.example.test. A 10.0.0.1"},
		{"default", "dns.publish=a.example.test|dns.publish.address=::ffff:192.0.2.1|dns.publish.address=2001:DB8::1",
			"a.example.test. A 192.0.2.1|a.example.test. AAAA 2001:db8::1"},
		{"default", "dns.publish=_sip._udp.example.test",
			"10-0-0-1.nomad-addr.example.test. A 10.0.0.1|_sip._udp.example.test. SRV 2 3 80 10-0-0-1.nomad-addr.example.test."},
		{"default", "dns.publish=a.sub.example.test|dns.publish=a.other.test", ""},
		{"shop", "dns.publish=a.b.shop.example.test", "a.b.shop.example.test. A 10.0.0.1"},
		{"site", "dns.publish=Example.Test.", "example.test. A 10.0.0.1"},
		{"default", "dns.publish=a.example.test|dns.publish.address=LB.Example.org", "a.example.test. CNAME lb.example.org."},
		{"any", "dns.publish=demo-1.example.test", "demo-1.example.test. A 10.0.0.1"},
	} {
		records, rejections := readOne(row.namespace, strings.Split(row.tags, "|")...)
		var got []string
		for _, w := range records {
			got = append(got, fmt.Sprint(w.name, " ", w.value))
		}
		if strings.Join(got, "|") != row.want || len(rejections) > 0 {
			t.Errorf("%s: got %q and %q, want %q", row.tags, got, rejections, row.want)
		}
	}
}

func TestRejectedTags(t *testing.T) {
	for _, row := range []struct{ namespace, name, want string }{
		{"default", "", "not a domain name"},
		{"default", "a..example.test", "not a domain name"},
		{"default", "a.*.example.test", "not a domain name"},
		{"default", `a\.b.example.test`, "not a domain name"},
		{"default", "a\nb.example.test", "not a domain name"},
		{"default", "\u212a.example.test", "not a domain name"},
		{"default", "www", "not in the zone"},
		{"default", "notexample.test", "not in the zone"},
		{"default", "example.test", "apex"},
		{"default", "www._name._NOMAD.example.test", "reserved"},
		{"default", "10-0-0-2.nomad-addr.example.test", "reserved"},
		{"default", "_acme-challenge.example.test", "_service._protocol"},
		{"default", strings.Repeat(strings.Repeat("x", 59)+".", 4) + "example.test", "too long"},
		{"site", "www.example.test", "no allow line"},
		{"site", "example.test|dns.publish.address=lb.example.org", "the apex cannot be a CNAME"},
		{"default", "_s._tcp.example.test|dns.publish.address=lb.example.org", "needs an IP address"},
		{"default", "a.example.test|dns.publish.address=A.example.test.", "to itself"},
		{"default", "a.example.test|dns.publish.address=localhost", "does not lead"},
		{"default", "a.example.test|dns.publish.address=10.0.0.300", "or one hostname"},
		{"default", "a.example.test|dns.publish.address=", "or one hostname"},
		{"default", "a.example.test|dns.publish.address=lb.example.org|dns.publish.address=10.0.0.1", "or one hostname"},
		{"default", "a.example.test|dns.publish.address=0.0.0.0", "does not lead to the instance"},
		{"default", "a.example.test|dns.publish.address=127.0.0.1", "does not lead to the instance"},
		{"default", "a.example.test|dns.publish.address=::1", "does not lead to the instance"},
		{"default", "a.example.test|dns.publish.address=::ffff:127.0.0.9", "does not lead to the instance"},
		{"default", "a.example.test|dns.publish.address=169.254.1.1", "does not lead to the instance"},
		{"default", "a.example.test|dns.publish.address=fe80::1", "does not lead to the instance"},
		{"default", "a.example.test|dns.publish.address=224.0.0.1", "does not lead to the instance"},
		{"default", "a.example.test|dns.publish.address=255.255.255.255", "does not lead to the instance"},
		{"default", "a.example.test" + strings.Repeat("|dns.publish=a.example.test", maxTags), "more than 100"},
		{"shop", "workshop.example.test", "no allow line"},
		{"shop", "*.example.test", "no allow line"},
		{"other", "a.shop.example.test", "no allow line"},
	} {
		records, rejections := readOne(row.namespace, strings.Split("dns.publish="+row.name, "|")...)
		if len(records) > 0 || len(rejections) != 1 || !strings.Contains(rejections[0], row.want) {
			t.Errorf("%q: got %v and %q, want %q", row.name, records, rejections, row.want)
		}
	}
}

func FuzzTagStaysANameInTheZone(f *testing.F) {
	f.Add("_sip._udp.example.test", "2001:db8::1")
	f.Add("a.example.test", "lb.example.org")
	f.Add("*.a.Example.test.", "10.0.0.1")
	f.Add("a\" \"b\n.example.test", "10.0.0.1")
	f.Fuzz(func(t *testing.T, name, address string) {
		records, rejections := readOne("default", "dns.publish="+name, "dns.publish.address="+address)
		for _, w := range records {
			record, err := dns.NewRR(w.name + " 30 IN " + w.value.String())
			if err != nil || record.Header().Name != w.name || !dns.IsSubDomain("example.test.", w.name) || dns.IsSubDomain("_nomad.example.test.", w.name) {
				t.Errorf("%+v: %v", w, err)
			}
			written := claim{owner: "east", values: values{w.value: {}}}
			if read, err := decodeClaim(written.encode()); err != nil || !slices.Equal(read.values.sorted(), []Value{w.value}) {
				t.Errorf("%s reads as %+v: %v", written.encode(), read, err)
			}
		}
		if strings.ContainsFunc(strings.Join(rejections, ""), func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%q is not plain text", rejections)
		}
	})
}
