package inflight

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/miekg/dns"
)

const (
	// usualQuery is the length up to which a query is part of idleConnection.
	usualQuery  = 1024
	maxEntering = 256
)

// Divert sees each TCP message before the server parses it. It returns true once it has served the connection itself.
var Divert = func(net.Conn, []byte) bool { return false }

// countingReader enters a connection in the table before it has brought a query, which it may never do.
type countingReader struct {
	dns.Reader
	table *connectionTable
}

func (r countingReader) ReadTCP(conn net.Conn, timeout time.Duration) ([]byte, error) {
	socket := socketUnder(conn)
	if socket == nil {
		return r.Reader.ReadTCP(conn, timeout)
	}
	if r.table.entering.Add(1) > maxEntering {
		r.table.entering.Add(-1)
		return nil, r.table.account.Refuse("TCP clients connect faster than they can be served, so some are dropped")
	}
	c := r.table.update(socket, func(c *connection) { c.query = 0 })
	r.table.entering.Add(-1)
	query, err := r.Reader.ReadTCP(&queryReader{Conn: conn, announce: func(length int) {
		r.table.update(socket, func(c *connection) { c.query = length })
	}}, timeout)
	if err == nil && Divert(conn, query) {
		query, err = nil, io.EOF
	}
	if err != nil {
		_ = conn.Close()
		r.table.written.Store(c, nil) // Measuring it will show that it is closed.
	}
	return query, err
}

// queryReader hands over a long query only once all of it has come, since the server
// allocates for the announced length at once.
type queryReader struct {
	net.Conn
	// announce is called with the length of a long one.
	announce func(length int)
	// query is nil before the first Read.
	query io.Reader
}

func (r *queryReader) Read(p []byte) (int, error) {
	if r.query == nil {
		var received bytes.Buffer
		if _, err := io.CopyN(&received, r.Conn, 2); err != nil {
			return 0, err
		}
		if length := binary.BigEndian.Uint16(received.Bytes()); length > usualQuery {
			r.announce(int(length))
			if _, err := io.CopyN(&received, r.Conn, int64(length)); err != nil {
				return 0, err
			}
		}
		r.query = io.MultiReader(&received, r.Conn)
	}
	return r.query.Read(p)
}
