package inflight

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestOnlyUnansweredConnectionsPastTheLimitAreClosed(t *testing.T) {
	const silent, spared = 50, 10
	s := startServer(t, 1<<20)
	dial := func() *dns.Conn {
		conn, err := dns.Dial("tcp", s.address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	isAnswered := func(conn *dns.Conn) bool {
		_, _, err := (&dns.Client{Timeout: patience}).ExchangeWithConn(new(dns.Msg).SetQuestion("small.", dns.TypeA), conn)
		return err == nil
	}
	var waiting []*dns.Conn
	for range silent {
		waiting = append(waiting, dial())
	}
	last := dial() // Its answer shows that all have been accepted.
	if !isAnswered(last) {
		t.Fatal("no answer")
	}

	if closed := closeUnanswered(silent); closed != 0 {
		t.Errorf("%d were closed within the limit", closed)
	}
	closeUnanswered(spared)
	open := 0
	for _, conn := range waiting {
		if isAnswered(conn) {
			open++
		}
	}
	if open != spared || !isAnswered(last) {
		t.Errorf("%d silent connections are open, want %d and the one that has been answered", open, spared)
	}
}

func TestQueriesAreDroppedOnlyWhileTheWorkLasts(t *testing.T) {
	listener, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("udp", listener.LocalAddr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	read := func(socket net.PacketConn) string {
		text := make([]byte, 16)
		_ = socket.SetReadDeadline(time.Now().Add(patience))
		n, _, _ := socket.ReadFrom(text)
		return string(text[:n])
	}
	dropWhile(func() {
		_, _ = io.WriteString(client, "during")
		_, _ = listener.WriteTo([]byte("reply"), client.LocalAddr())
		if got := read(client.(net.PacketConn)); got != "reply" {
			t.Errorf("a connected socket read %q", got)
		}
	})
	_, _ = io.WriteString(client, "after")
	if got := read(listener); got != "after" {
		t.Errorf("the listener read %q", got)
	}
}
