package inflight

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"
)

// waitingSince returns the milliseconds since the handshake of a TCP connection on which we have sent nothing.
func waitingSince(fd int) (age uint32, isUnanswered bool) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	// Before Linux 4.6, both Min_rtt and Data_segs_out are 0.
	if err != nil || info.State == unix.BPF_TCP_LISTEN || info.Min_rtt == 0 || info.Data_segs_out > 0 {
		return 0, false
	}
	return info.Last_data_sent, true
}

// closeUnanswered ends the oldest accepted connections that have had no reply, and returns how many.
// It spares so many on each port. It is for the listeners that connectionTable does not know,
// such as those of prometheus and ready.
func closeUnanswered(spared int) (closed int) {
	type waiting struct {
		fd  int
		age uint32
	}
	byPort, listening := map[int][]waiting{}, map[int]bool{}
	for fd := range descriptors {
		if age, is := waitingSince(fd); is {
			port := localPort(fd)
			byPort[port] = append(byPort[port], waiting{fd, age})
		} else if accepts, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); accepts == 1 {
			listening[localPort(fd)] = true
		}
	}
	for port, all := range byPort {
		if _, isExempt := exemptPorts.Load(port); isExempt || !listening[port] || len(all) <= spared {
			continue
		}
		slices.SortFunc(all, func(a, b waiting) int { return cmp.Compare(a.age, b.age) })
		for _, old := range all[spared:] {
			shutDown(old.fd, port)
		}
		closed += len(all) - spared
	}
	return closed
}

// shutDown wakes the connection's reader, which closes it.
func shutDown(fd, port int) {
	held, ok := holdIf(fd, func(fd int) bool {
		_, isUnanswered := waitingSince(fd)
		return isUnanswered && localPort(fd) == port
	})
	if ok {
		_ = unix.Shutdown(held, unix.SHUT_RDWR)
		_ = unix.Close(held)
	}
}
