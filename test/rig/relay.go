package rig

import (
	"io"
	"net"
	"sync"
)

// Relay passes TCP connections on to a port, and can count and cut them.
type Relay struct {
	Addr string

	mu   sync.Mutex
	open map[net.Conn]bool
}

// StartRelay starts a relay to a port on 127.0.0.1. It is on 127.0.0.2, which no certificate of the rig names.
func StartRelay(t T, port int) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	Must(t, err)
	return RelayFrom(t, listener, func() (net.Conn, error) { return net.Dial("tcp", Loopback(port)) })
}

// RelayFrom is StartRelay between any two places, such as two network namespaces.
func RelayFrom(t T, listener net.Listener, dial func() (net.Conn, error)) *Relay {
	r := &Relay{Addr: listener.Addr().String(), open: map[net.Conn]bool{}}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.carry(client, dial)
		}
	}()
	t.Cleanup(func() {
		_ = listener.Close()
		r.Cut()
	})
	return r
}

func (r *Relay) carry(client net.Conn, dial func() (net.Conn, error)) {
	defer func() { _ = client.Close() }()
	server, err := dial()
	if err != nil {
		return
	}
	r.mu.Lock()
	r.open[client] = true
	r.mu.Unlock()

	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)

	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, client)
}

// Open is the number of connections that both ends still hold.
func (r *Relay) Open() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.open)
}

// Cut closes the open connections, and goes on taking new ones.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for client := range r.open {
		_ = client.Close()
	}
}
