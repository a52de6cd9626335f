package inflight

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// unsentBytes returns what the client has no room for yet, or an error if the socket is closed.
func unsentBytes(socket *net.TCPConn) (bytes int, err error) {
	err = control(socket, func(fd int) { bytes, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQNSD) })
	return bytes, err
}

// limitStall makes the kernel give up on unread data, which it also keeps after a close.
func limitStall(socket *net.TCPConn, limit time.Duration) {
	_ = control(socket, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
	})
}

func control(socket *net.TCPConn, use func(fd int)) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { use(int(fd)) })
}
