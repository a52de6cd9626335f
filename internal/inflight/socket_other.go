//go:build !linux

package inflight

import (
	"net"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// unsentBytes cannot tell, but returns an error if the socket is closed.
func unsentBytes(socket *net.TCPConn) (int, error) { return 0, socket.SetWriteBuffer(sendBuffer) }

func limitStall(*net.TCPConn, time.Duration) {}

func guardSockets(memory.Limit, *memory.Account) {}
