package inflight

import (
	"crypto/tls"
	"net"
	"reflect"

	"github.com/miekg/dns"
)

// socketOf returns the socket behind a writer, or nil for a transport such as HTTPS. Neither CoreDNS
// nor miekg/dns hands it out, or ever ends a write, so this reads a private field. The tests of this
// package run a real server, and fail if that field moves.
func socketOf(w dns.ResponseWriter) *net.TCPConn {
	for {
		writer := reflect.Indirect(reflect.ValueOf(w))
		if writer.Kind() != reflect.Struct {
			return nil
		}
		if field := writer.FieldByName("tcp"); field.CanAddr() {
			conn := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface()
			if secured, ok := conn.(*tls.Conn); ok {
				conn = secured.NetConn()
			}
			socket, _ := conn.(*net.TCPConn)
			return socket
		}
		inner := writer.FieldByName("ResponseWriter")
		if !inner.IsValid() {
			return nil
		}
		w, _ = reflect.TypeAssert[dns.ResponseWriter](inner)
	}
}
