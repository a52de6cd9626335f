package lifecycle

import (
	"net"
	"net/netip"
	"testing"

	"github.com/coredns/caddy"

	"github.com/corednsnomad/coredns-nomad/internal/config"
)

type listenerAt struct {
	net.Listener
	address string
}

func (l listenerAt) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(l.address))
}

func TestThePageIsShownAtAnAddressThatItsClientsCanUse(t *testing.T) {
	for options, want := range map[string]struct {
		url            string
		node, stranger bool
	}{
		"explain 127.0.0.0/8 ::1\nallow 10.0.0.0/8": {"http://127.0.0.1:80/", true, false},
		"explain 127.0.0.0/8 192.0.2.0/24":          {"http://10.0.0.1:80/", true, true},
		"explain\nallow 10.0.0.0/8":                 {"http://10.0.0.1:80/", false, false},
	} {
		parsed, err := config.Parse(caddy.NewTestController("dns", "nomad {\n"+options+"\n}"))
		if err != nil {
			t.Fatal(err)
		}
		b := &Block{Config: parsed}
		url := b.pageURL([]net.Listener{listenerAt{address: "10.0.0.1:80"}, listenerAt{address: "127.0.0.1:80"}})
		node, stranger := b.maySeePage(netip.MustParseAddr("127.0.0.1")), b.maySeePage(netip.MustParseAddr("192.0.2.1"))
		if url != want.url || node != want.node || stranger != want.stranger {
			t.Errorf("%q: got %s, %t and %t, want %v", options, url, node, stranger, want)
		}
	}
}
