package peers

import (
	"net"
	"net/netip"
	"sync"
)

// listeners has those that Listen returned, with their addresses, until they are found closed.
var listeners sync.Map

// Listen returns an Options.Listener. In a reload the old group still listens at the address, and
// the two then share its socket. With SO_REUSEPORT, any task of the same user could take our calls.
func Listen(address netip.AddrPort) (net.Listener, error) {
	listener, err := listenOrShare(address)
	if err == nil {
		listeners.Store(listener, address)
	}
	return listener, err
}

func listenOrShare(address netip.AddrPort) (net.Listener, error) {
	for old, at := range listeners.Range {
		socket, err := old.(*net.TCPListener).File()
		if err != nil {
			listeners.Delete(old)
			continue
		}
		defer func() { _ = socket.Close() }()
		if at == address {
			return net.FileListener(socket)
		}
	}
	return net.Listen("tcp", address.String())
}
