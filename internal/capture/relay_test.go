package capture

import (
	"bytes"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func signed(m *dns.Msg) *dns.Msg { return m.SetTsig("key.", dns.HmacSHA256, 300, 1) }

func packed(t *testing.T, m *dns.Msg) []byte {
	t.Helper()
	wire, err := m.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func TestOnlyLookUpsAreOursToAnswer(t *testing.T) {
	ask := func(qtype uint16) *dns.Msg { return new(dns.Msg).SetQuestion("example.com.", qtype) }
	forTheServerItself := ask(dns.TypeSOA)
	forTheServerItself.RecursionDesired = false
	for _, test := range []struct {
		name    string
		message *dns.Msg
		want    bool
	}{
		{"plain", ask(dns.TypeA), true},
		{"with EDNS", ask(dns.TypeA).SetEdns0(1232, true), true},
		{"for the root", new(dns.Msg).SetQuestion(".", dns.TypeNS), true},
		{"without recursion", forTheServerItself, false},
		{"signed", signed(ask(dns.TypeSOA)), false},
		{"signed, with EDNS", signed(ask(dns.TypeSOA).SetEdns0(1232, false)), false},
		{"AXFR", ask(dns.TypeAXFR), false},
		{"IXFR", ask(dns.TypeIXFR), false},
		{"an update", new(dns.Msg).SetUpdate("example.com."), false},
		{"a notice", new(dns.Msg).SetNotify("example.com."), false},
	} {
		wire := packed(t, test.message)
		if got := isLookUp(wire); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
		for length := range 17 {
			if !isLookUp(wire[:length]) {
				t.Errorf("%s: its first %d bytes would be relayed", test.name, length)
			}
		}
	}
}

func TestARelayKeepsTheBytesAndLendsNoTaskTheNodesAddress(t *testing.T) {
	update := func() *dns.Msg { return new(dns.Msg).SetUpdate("example.com.") }
	messages := [][]byte{packed(t, signed(update())), packed(t, new(dns.Msg).SetAxfr("example.com.")), packed(t, update())}
	for _, test := range []struct {
		fromNode bool
		relayed  int
	}{{true, 3}, {false, 2}} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		near, far := net.Pipe()
		go relay(far, messages[0], endpoint(listener.Addr()), test.fromNode)
		accepted, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		deadline := time.Now().Add(time.Minute)
		_, _ = near.SetDeadline(deadline), accepted.SetDeadline(deadline)
		client, resolver, relayed := &dns.Conn{Conn: near}, &dns.Conn{Conn: accepted}, 0
		for i, message := range messages {
			if i > 0 {
				_, _ = client.Write(message)
			}
			got, err := resolver.ReadMsgHeader(nil)
			if err != nil {
				break
			}
			_, _ = resolver.Write(got)
			if echo, err := client.ReadMsgHeader(nil); !bytes.Equal(echo, message) {
				t.Errorf("message %d came back as %q, %v", i, echo, err)
			}
			relayed++
		}
		if relayed != test.relayed {
			t.Errorf("from the node: %v: relayed %d messages, want %d", test.fromNode, relayed, test.relayed)
		}
		_, _, _ = near.Close(), accepted.Close(), listener.Close()
	}
}
