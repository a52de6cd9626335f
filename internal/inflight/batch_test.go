package inflight

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
)

func listenUDP(t *testing.T, ip net.IP) *net.UDPConn {
	t.Helper()
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: ip})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	_ = socket.SetReadDeadline(time.Now().Add(patience))
	return socket
}

// A client's connected socket takes a reply only from the address that it asked.
func TestEachClientOfABusySocketGetsItsOwnReplies(t *testing.T) {
	t.Parallel()
	asked := net.IPv4(127, 0, 0, 2)
	for _, bound := range []net.IP{asked, net.IPv4zero} {
		socket := listenUDP(t, bound)
		var batches atomic.Bool
		server, err := dnsserver.NewServer("dns://"+socket.LocalAddr().String(), []*dnsserver.Config{{
			Zone: ".", UDPDecorateWriterFunc: noteBatching(t, &batches),
			Plugin: []plugin.Plugin{func(plugin.Handler) plugin.Handler { return plugin.HandlerFunc(echo) }},
		}})
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = server.ServePacket(socket) }()
		t.Cleanup(func() { _ = server.Stop() })

		var clients sync.WaitGroup
		for client := range 8 {
			clients.Go(func() {
				if err := askInBursts(&net.UDPAddr{IP: asked, Port: socket.LocalAddr().(*net.UDPAddr).Port}, client); err != nil {
					t.Errorf("bound to %v: %v", bound, err)
				}
			})
		}
		clients.Wait()
		if batches.Load() == bound.IsUnspecified() {
			t.Errorf("bound to %v: sends in batches: %t", bound, batches.Load())
		}
	}
}

// noteBatching returns what the directive installs, and notes whether that takes the replies.
func noteBatching(t *testing.T, batches *atomic.Bool) func(*dnsserver.Server) dns.DecorateWriter {
	t.Helper()
	c := caddy.NewTestController("dns", Directive)
	if err := setup(c); err != nil {
		t.Fatal(err)
	}
	return func(server *dnsserver.Server) dns.DecorateWriter {
		decorate := dnsserver.GetConfig(c).UDPDecorateWriterFunc(server)
		return func(inner dns.Writer) dns.Writer {
			w := decorate(inner)
			batches.Store(w != inner)
			return w
		}
	}
}

func echo(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return dns.RcodeSuccess, w.WriteMsg(new(dns.Msg).SetReply(r))
}

// askInBursts keeps them small enough for the server's receive buffer.
func askInBursts(server *net.UDPAddr, client int) error {
	conn, err := dns.Dial("udp", server.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	for burst := range 20 {
		awaited := map[string]bool{}
		for i := range 8 {
			name := fmt.Sprintf("%d.%d.%d.", i, burst, client)
			awaited[name] = true
			if err := conn.WriteMsg(new(dns.Msg).SetQuestion(name, dns.TypeA)); err != nil {
				return err
			}
		}
		for len(awaited) > 0 {
			reply, err := conn.ReadMsg()
			if err != nil {
				return err
			}
			name := reply.Question[0].Name
			if !awaited[name] {
				return fmt.Errorf("client %d got a reply for %s", client, name)
			}
			delete(awaited, name)
		}
	}
	return nil
}

func TestBatches(t *testing.T) {
	t.Parallel()
	loopback := net.IPv4(127, 0, 0, 1)
	client, socket := listenUDP(t, loopback), newBatchSocket(listenUDP(t, loopback))
	if joined, _ := socket.join([]byte{0}, client.LocalAddr()); joined != nil {
		t.Error("the reply of a quiet socket waits")
	}

	socket.lastSent = time.Now().Add(time.Hour)
	if joined, _ := socket.join(make([]byte, maxBatched+1), client.LocalAddr()); joined != nil {
		t.Error("a large reply waits")
	}
	const replies, unreachable = maxBatch + 2, 3
	var begun []*batch
	for i := range byte(replies) {
		to := client.LocalAddr()
		if i == unreachable {
			to = &net.UDPAddr{IP: loopback} // The kernel refuses port 0.
		}
		if joined, isFirst := socket.join([]byte{i}, to); isFirst {
			begun = append(begun, joined)
		}
	}
	if len(begun) != 2 {
		t.Fatalf("%d replies began %d batches", replies, len(begun))
	}
	if first, second := socket.send(begun[0]), socket.send(begun[1]); first == nil || second != nil {
		t.Errorf("the errors are %v and %v, want one for the first batch", first, second)
	}
	received := map[byte]bool{}
	for range replies - 1 {
		packet := make([]byte, 1)
		if _, err := client.Read(packet); err != nil {
			t.Fatal(err)
		}
		received[packet[0]] = true
	}
	if len(received) != replies-1 || received[unreachable] || socket.open != nil {
		t.Errorf("received %v, and the open batch is %v", received, socket.open)
	}
}
