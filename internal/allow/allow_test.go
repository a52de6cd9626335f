package allow

import (
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func TestOnlyClientsInTheNetworksGetThrough(t *testing.T) {
	const passed = dns.RcodeSuccess
	for _, row := range []struct {
		networks, client string
		want             int
	}{
		{"10.0.0.0/8 192.0.2.1", "10.1.2.3", passed},
		{"10.0.0.0/8 192.0.2.1", "::ffff:192.0.2.1", passed},
		{"10.0.0.0/8 192.0.2.1", "192.0.2.2", dns.RcodeRefused},
		{"0.0.0.0/0", "2001:db8::1", dns.RcodeRefused},
		{"", "127.0.0.1", dns.RcodeRefused},
	} {
		c := caddy.NewTestController("dns", Directive+" "+row.networks)
		if err := setup(c); err != nil {
			t.Fatal(err)
		}
		guard := dnsserver.GetConfig(c).Plugin[0](test.NextHandler(passed, nil))
		if got, _ := guard.ServeDNS(t.Context(), &test.ResponseWriter{RemoteIP: row.client}, new(dns.Msg).SetQuestion("a.", dns.TypeA)); got != row.want {
			t.Errorf("%s with %q: got %s", row.client, row.networks, dns.RcodeToString[got])
		}
	}
	if err := setup(caddy.NewTestController("dns", Directive+" 10.0.0/8")); err == nil || !strings.Contains(err.Error(), `"10.0.0/8"`) {
		t.Errorf("a wrong network: got %v", err)
	}
}
