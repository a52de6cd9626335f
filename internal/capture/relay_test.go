package capture

import (
	"bytes"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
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

// echoingResolver sends each message back.
func echoingResolver(t *testing.T) netip.AddrPort {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	return endpoint(listener.Addr())
}

// relayed sends messages on one connection, which lasts as long as the test, and says what became of each.
func relayed(t *testing.T, resolver netip.AddrPort, source string, messages ...*dns.Msg) string {
	near, far := net.Pipe()
	var running sync.WaitGroup
	first := packed(t, messages[0])
	running.Go(func() { relay(far, first, resolver, netip.MustParseAddr(source)) })
	t.Cleanup(func() {
		_ = near.Close()
		running.Wait()
	})
	_ = near.SetDeadline(time.Now().Add(time.Minute))
	client, outcomes := &dns.Conn{Conn: near}, []string{}
	for i, message := range messages {
		if i > 0 {
			_, _ = client.Write(packed(t, message))
		}
		var reply dns.Msg
		if wire, err := client.ReadMsgHeader(nil); bytes.Equal(wire, packed(t, message)) {
			outcomes = append(outcomes, "relayed")
		} else if err == nil && reply.Unpack(wire) == nil && reply.Id == message.Id {
			outcomes = append(outcomes, dns.RcodeToString[reply.Rcode])
		}
	}
	return strings.Join(outcomes, " ")
}

const nodeIP, taskIP, otherTaskIP = "127.0.0.1", "203.0.113.1", "203.0.113.2"

func TestARelayKeepsTheBytesAndLendsNoTaskTheNodesAddress(t *testing.T) {
	resolver := echoingResolver(t)
	for _, unsigned := range []*dns.Msg{
		new(dns.Msg).SetUpdate("example.com."), new(dns.Msg).SetAxfr("example.com."), new(dns.Msg).SetIxfr("example.com.", 1, "ns.", "admin."),
	} {
		messages := []*dns.Msg{signed(unsigned.Copy()), new(dns.Msg).SetQuestion("example.com.", dns.TypeSOA), unsigned}
		fromNode, fromTask := relayed(t, resolver, nodeIP, messages...), relayed(t, resolver, taskIP, messages...)
		if fromNode != "relayed relayed relayed" || fromTask != "relayed relayed REFUSED" {
			t.Errorf("the node got %q and a task %q for\n%v", fromNode, fromTask, unsigned)
		}
	}
}

func TestOneClientCannotHoldEveryRelay(t *testing.T) {
	resolver, transfer := echoingResolver(t), signed(new(dns.Msg).SetAxfr("example.com."))
	var last string
	for range relays.Limit() {
		last = relayed(t, resolver, taskIP, transfer)
	}
	if other := relayed(t, resolver, otherTaskIP, transfer); last != "REFUSED" || other != "relayed" {
		t.Errorf("the busy client got %q, and another %q", last, other)
	}
}
