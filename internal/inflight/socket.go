package inflight

import (
	"crypto/tls"
	"net"
	"reflect"
	"sync"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/miekg/dns"
)

// Neither CoreDNS nor miekg/dns hands out a socket, limits their number, or ever ends a write. So this
// file reads private fields. The tests of this package run a real server, and fail if one of those moves.

// private returns nil unless owner points to a struct with such a field.
func private[T any](owner reflect.Value, name string) *T {
	field := reflect.Indirect(owner).FieldByName(name)
	if !field.CanAddr() || field.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(field.Addr().UnsafePointer())
}

// socketOf returns the socket behind a writer, or nil for a transport such as HTTPS.
func socketOf(w dns.ResponseWriter) *net.TCPConn {
	for {
		writer := reflect.Indirect(reflect.ValueOf(w))
		if writer.Kind() != reflect.Struct {
			return nil
		}
		if conn := private[net.Conn](writer, "tcp"); conn != nil {
			return socketUnder(*conn)
		}
		inner := writer.FieldByName("ResponseWriter")
		if !inner.IsValid() {
			return nil
		}
		w, _ = reflect.TypeAssert[dns.ResponseWriter](inner)
	}
}

func socketUnder(conn net.Conn) *net.TCPConn {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	socket, _ := conn.(*net.TCPConn)
	return socket
}

// listenersOf returns nil for one that has not started.
func listenersOf(server *dnsserver.Server) (tcp, udp *dns.Server) {
	outer := reflect.ValueOf(server)
	mu, both := private[sync.Mutex](outer, "m"), private[[2]*dns.Server](outer, "server")
	if mu == nil || both == nil {
		return nil, nil
	}
	mu.Lock()
	defer mu.Unlock()
	return both[0], both[1]
}

// udpSocketOf returns nil unless the server reads straight from one.
func udpSocketOf(server *dnsserver.Server) (socket *net.UDPConn) {
	if _, udp := listenersOf(server); udp != nil {
		socket, _ = udp.PacketConn.(*net.UDPConn)
	}
	return socket
}

// decorateTCP sets the reader of a running server's next connections. It returns false if that has no listener yet.
func decorateTCP(server *dnsserver.Server, decorate dns.DecorateReader) bool {
	tcp, _ := listenersOf(server)
	if tcp == nil {
		return false
	}
	// It takes this between accepting a connection and serving it.
	accepting := private[sync.RWMutex](reflect.ValueOf(tcp), "lock")
	if accepting == nil {
		return false
	}
	accepting.Lock()
	defer accepting.Unlock()
	tcp.DecorateReader = decorate
	return true
}
