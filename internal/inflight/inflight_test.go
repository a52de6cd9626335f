package inflight

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const patience = time.Minute

type countingLog struct {
	registry.Logger
	lines atomic.Int32
}

func (l *countingLog) Errorf(string, ...any) { l.lines.Add(1) }

// server answers "large." with 60 kB, and any other name with one record.
type server struct {
	address string
	table   *connectionTable
	log     countingLog
	writing atomic.Int32
}

func startServer(t *testing.T, share int) *server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &server{address: listener.Addr().String()}
	s.table = newConnectionTable(memory.Open(memory.Connections, share, &s.log))
	limit := &connectionLimit{table: s.table, next: plugin.HandlerFunc(s.answer)}
	inner, err := dnsserver.NewServer("dns://"+s.address, []*dnsserver.Config{{
		Zone: ".", ReadTimeout: time.Hour, IdleTimeout: time.Hour,
		Plugin: []plugin.Plugin{func(plugin.Handler) plugin.Handler { return limit }},
	}})
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = inner.Serve(listener) }()
	t.Cleanup(func() { _ = inner.Stop() })
	t.Cleanup(s.table.account.Close)
	return s
}

func (s *server) answer(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	reply, name := new(dns.Msg).SetReply(r), r.Question[0].Name
	for len(reply.Answer) == 0 || name == "large." && len(reply.Answer) < 2900 {
		reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(10, 0, 0, 1)})
	}
	s.writing.Add(1)
	defer s.writing.Add(-1)
	return dns.RcodeSuccess, w.WriteMsg(reply)
}

// ask connects, and sends so many queries.
func (s *server) ask(t *testing.T, name string, queries int) *dns.Conn {
	t.Helper()
	conn, err := dns.Dial("tcp", s.address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	for range queries {
		_ = conn.WriteMsg(new(dns.Msg).SetQuestion(name, dns.TypeA)) // It may have been dropped already.
	}
	return conn
}

func (s *server) expectAnswer(t *testing.T, name string) *dns.Conn {
	t.Helper()
	conn := s.ask(t, name, 1)
	if _, err := conn.ReadMsg(); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return conn
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func TestClientsThatNeverReadAreDroppedAndOthersAnswered(t *testing.T) {
	t.Parallel()
	const share = 3 << 20
	s := startServer(t, share)
	idle := s.expectAnswer(t, "small.")
	for range 100 {
		s.ask(t, "large.", 20)
		s.expectAnswer(t, "large.").Close()
	}
	await(t, "a refusal is logged", func() bool { return s.log.lines.Load() > 0 })
	_ = idle.WriteMsg(new(dns.Msg).SetQuestion("small.", dns.TypeA))
	if _, err := idle.ReadMsg(); err != nil {
		t.Errorf("a client that reads lost its connection: %v", err)
	}
	_ = idle.Close()
	await(t, "those that fit have stalled for too long", func() bool { return s.table.account.Free() == share && s.writing.Load() == 0 })
}

func TestTheLongestIdleConnectionMakesRoomButClosedOnesGoFirst(t *testing.T) {
	t.Parallel()
	const places = 40
	s := startServer(t, places*idleConnection+idleConnection/2)
	oldest := s.expectAnswer(t, "small.")
	for range 3 * places {
		conn := s.expectAnswer(t, "small.")
		_ = conn.Conn.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, conn.Conn) // Until the server has closed too.
	}
	if s.log.lines.Load() > 0 {
		t.Fatal("connections that were closed took the room")
	}
	for range places {
		s.expectAnswer(t, "small.")
	}
	if _, err := oldest.ReadMsg(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the oldest connection got %v, want it closed", err)
	}
}

func TestClientsThatNeverAskGoBeforeOneThatHas(t *testing.T) {
	t.Parallel()
	const places = 20
	s := startServer(t, places*idleConnection)
	idle := s.expectAnswer(t, "small.")
	var ended atomic.Int32
	for n := range 3 * places {
		silent := s.ask(t, "", 0)
		_, _ = silent.Conn.Write([]byte{0xff, 0xff}[:n%2*2]) // Every other one announces the longest query.
		go func() {
			_, _ = silent.ReadMsg()
			ended.Add(1)
		}()
	}
	await(t, "those that do not fit are closed", func() bool { return ended.Load() > 2*places })

	long := new(dns.Msg).SetQuestion("small.", dns.TypeA).SetEdns0(1232, false)
	long.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, 2*usualQuery)}}
	for range 2 {
		if _, _, err := (&dns.Client{Timeout: patience}).ExchangeWithConn(long, idle); err != nil {
			t.Fatalf("the client that had asked: %v", err)
		}
	}
}

func TestOnlyAFewLargeRepliesAreBuiltAtOnceAndOnlySoManyWait(t *testing.T) {
	var begun, refused atomic.Int32
	var all sync.WaitGroup
	finish := make(chan struct{})
	for range maxWaitingToBuild + 1 {
		all.Go(func() {
			if !BuildLarge(func() { begun.Add(1); <-finish }) {
				refused.Add(1)
			}
		})
	}
	await(t, "one is refused", func() bool { return refused.Load() == 1 && begun.Load() >= maxBuilding })
	if got := begun.Load(); got != maxBuilding {
		t.Errorf("%d are built at once", got)
	}
	close(finish)
	if all.Wait(); begun.Load() != maxWaitingToBuild {
		t.Errorf("%d were built", begun.Load())
	}
}

func TestASilentResolverStarvesNoOtherZoneOrClient(t *testing.T) {
	t.Parallel()
	account := memory.Open(memory.Forward, 1<<20, &countingLog{})
	defer account.Close()
	arrived, answered := make(chan struct{}), make(chan struct{})
	silent := newForwardLimit(plugin.HandlerFunc(func(context.Context, dns.ResponseWriter, *dns.Msg) (int, error) {
		arrived <- struct{}{}
		<-answered
		return dns.RcodeSuccess, nil
	}), "corp.", account)
	query, refused := new(dns.Msg).SetQuestion("a.corp.", dns.TypeA), make(chan struct{})
	var waiting sync.WaitGroup
	for count := 0; refused != nil; count++ {
		waiting.Go(func() {
			if rcode, _ := silent.ServeDNS(t.Context(), &test.ResponseWriter{}, query); rcode == dns.RcodeRefused {
				refused <- struct{}{}
			}
		})
		select {
		case <-arrived:
			if count*waitingQuery > 1<<20 {
				t.Fatalf("%d queries wait", count)
			}
		case <-refused:
			refused = nil
		}
	}
	other := newForwardLimit(plugin.HandlerFunc(func(context.Context, dns.ResponseWriter, *dns.Msg) (int, error) {
		return dns.RcodeSuccess, nil
	}), ".", account)
	if rcode, _ := other.ServeDNS(t.Context(), &test.ResponseWriter{}, query); rcode != dns.RcodeSuccess {
		t.Errorf("another zone got %s", dns.RcodeToString[rcode])
	}
	if silent.clients.RoomFor("192.0.2.1") < 2*waitingQuery || account.RoomFor("corp.") < 2*waitingQuery {
		t.Error("another client of the zone has no room")
	}
	close(answered)
	if waiting.Wait(); account.Free() != 1<<20 {
		t.Errorf("only %d bytes came back", account.Free())
	}
}
