package inflight

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// No plugin sees a connection before its first whole request, and CoreDNS hands out no listener.
// So the ones that have been accepted and not yet answered are found among the process's files.

// limitUnanswered looks each time the goroutines, of which each connection has one, have grown by many.
func limitUnanswered(account *memory.Account) {
	most, fewest := account.Limit()/idleConnection, 0
	for range time.Tick(50 * time.Millisecond) {
		now := runtime.NumGoroutine()
		if fewest = min(fewest, now); now-fewest < most/2 {
			continue
		}
		if fewest = now; closeUnanswered(most) > 0 {
			_ = account.Refuse("too many TCP clients have connected and sent no whole request, so the oldest are dropped")
		}
	}
}

// tcpSocket is a file descriptor, which may be another socket's by the time that it is used.
type tcpSocket struct {
	fd, port int
	info     *unix.TCPInfo
}

func inspect(fd int) (socket tcpSocket, isTCP bool) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return socket, false
	}
	socket = tcpSocket{fd: fd, info: info}
	switch local, _ := unix.Getsockname(fd); local := local.(type) {
	case *unix.SockaddrInet4:
		socket.port = local.Port
	case *unix.SockaddrInet6:
		socket.port = local.Port
	}
	return socket, true
}

func (s tcpSocket) listens() bool { return s.info.State == unix.BPF_TCP_LISTEN }

// hasSentNothing is false before Linux 4.6, which fills in neither field.
func (s tcpSocket) hasSentNothing() bool { return s.info.Min_rtt != 0 && s.info.Data_segs_out == 0 }

// closeUnanswered spares the newest so many, and returns how many it has ended.
func closeUnanswered(spared int) int {
	files, _ := os.ReadDir("/proc/self/fd")
	var sockets []tcpSocket
	listening := map[int]bool{}
	for _, file := range files {
		fd, _ := strconv.Atoi(file.Name())
		if socket, isTCP := inspect(fd); isTCP {
			sockets = append(sockets, socket)
			listening[socket.port] = listening[socket.port] || socket.listens()
		}
	}
	isUnanswered := func(s tcpSocket) bool { return listening[s.port] && !s.listens() && s.hasSentNothing() }
	sockets = slices.DeleteFunc(sockets, func(s tcpSocket) bool { return !isUnanswered(s) })
	// Until something is sent, that time counts from the handshake.
	slices.SortFunc(sockets, func(a, b tcpSocket) int { return cmp.Compare(a.info.Last_data_sent, b.info.Last_data_sent) })
	excess := sockets[min(spared, len(sockets)):]
	for _, found := range excess {
		if fd, err := unix.FcntlInt(uintptr(found.fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			if socket, isTCP := inspect(fd); isTCP && isUnanswered(socket) {
				_ = unix.Shutdown(fd, unix.SHUT_RDWR) // Its reader wakes, and closes it.
			}
			_ = unix.Close(fd)
		}
	}
	return len(excess)
}
