package inflight

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// CoreDNS reads from its sockets as fast as it can, and hands out none. What must be
// bounded before a plugin sees it is therefore found among the process's files.

// guardSockets runs for as long as the process.
func guardSockets(limit memory.Limit, account *memory.Account) {
	most, fewest := account.Limit()/idleConnection, 0
	for range time.Tick(25 * time.Millisecond) {
		// Each connection has a goroutine, and those are cheaper to count.
		now := runtime.NumGoroutine()
		if fewest = min(fewest, now); now-fewest >= most/2 {
			if fewest = now; closeUnanswered(most) > 0 {
				_ = account.Refuse("too many TCP clients have connected and sent no whole request, so the oldest are dropped")
			}
		}
		if limit.IsOverrun() {
			dropWhile(memory.Release)
			_ = account.Refuse("queries come faster than their memory is freed, so some are dropped")
		}
	}
}

// descriptors yields the open ones, from the lowest, where the listeners are. Each may be
// another file's by the time that it is used.
func descriptors(yield func(int) bool) {
	folder, err := os.Open("/proc/self/fd")
	if err != nil {
		return
	}
	defer func() { _ = folder.Close() }()
	for err == nil {
		var names []string
		names, err = folder.Readdirnames(64)
		for _, name := range names {
			if fd, _ := strconv.Atoi(name); !yield(fd) {
				return
			}
		}
	}
}

// holdIf returns a duplicate, which stays the same socket and must be closed, if that passes the test.
func holdIf(fd int, test func(fd int) bool) (held int, ok bool) {
	held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return 0, false
	}
	if ok = test(held); !ok {
		_ = unix.Close(held)
	}
	return held, ok
}

// localPort is 0 for anything but a bound socket of IP.
func localPort(fd int) int {
	switch local, _ := unix.Getsockname(fd); local := local.(type) {
	case *unix.SockaddrInet4:
		return local.Port
	case *unix.SockaddrInet6:
		return local.Port
	}
	return 0
}

// isListener holds for TCP and UDP.
func isListener(fd int) bool {
	_, unconnected := unix.Getpeername(fd)
	accepts, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return unconnected != nil && (accepts == 1 || kind == unix.SOCK_DGRAM) && localPort(fd) != 0
}

// dropWhile has the kernel drop new queries and connections until work returns.
func dropWhile(work func()) {
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	var filtered []int
	for fd := range descriptors {
		if held, ok := holdIf(fd, isListener); ok {
			_ = unix.SetsockoptSockFprog(held, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll)
			filtered = append(filtered, held)
		}
	}
	work()
	for _, held := range filtered {
		_ = unix.SetsockoptInt(held, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0)
		_ = unix.Close(held)
	}
}
