package inflight

import (
	"cmp"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	// maxBatch keeps the system call short. During a long one, Go would hand the other goroutines to another thread.
	maxBatch = 16
	// maxBatched is in bytes. A larger reply does not wait.
	maxBatched = 1500
	// busyGap is the longest time between the replies of a busy socket.
	busyGap = 100 * time.Microsecond
)

// sendInBatches makes a busy UDP socket send many replies with one system call, which
// saves a quarter of a query's CPU. It sees them packed, after every plugin has.
func sendInBatches(server *dnsserver.Server) dns.DecorateWriter {
	// The server has no socket yet.
	socket := sync.OnceValue(func() *batchSocket { return newBatchSocket(udpSocketOf(server)) })
	return func(inner dns.Writer) dns.Writer {
		if single, ok := inner.(dns.ResponseWriter); ok && socket() != nil {
			return &batchWriter{single, socket()}
		}
		return inner
	}
}

type batchSocket struct {
	conn *ipv4.PacketConn // Its batches take IPv6 too.

	mu sync.Mutex
	// open is the batch that takes further replies, if any.
	open     *batch
	lastSent time.Time
}

// newBatchSocket returns nil for a socket on every address, whose replies must each name their source.
func newBatchSocket(socket *net.UDPConn) *batchSocket {
	if socket == nil || socket.LocalAddr().(*net.UDPAddr).IP.IsUnspecified() {
		return nil
	}
	// Any other need not be told where each query arrived.
	conn := ipv4.NewPacketConn(socket)
	_ = conn.SetControlMessage(ipv4.FlagDst|ipv4.FlagInterface, false)
	_ = ipv6.NewPacketConn(socket).SetControlMessage(ipv6.FlagDst|ipv6.FlagInterface, false)
	return &batchSocket{conn: conn}
}

type batchWriter struct {
	single dns.ResponseWriter
	socket *batchSocket
}

// Write keeps the packet, which the server has packed for this call alone. The query that begins
// a batch also sends it, and a server that stops waits for its queries, so no reply is left behind.
func (w *batchWriter) Write(packet []byte) (int, error) {
	joined, isFirst := w.socket.join(packet, w.single.RemoteAddr())
	switch {
	case joined == nil:
		return w.single.Write(packet)
	case isFirst:
		runtime.Gosched() // The queries that are ready to run add their replies.
		return len(packet), w.socket.send(joined)
	default:
		return len(packet), nil
	}
}

// join returns nil for a reply that should go at once.
func (s *batchSocket) join(packet []byte, client net.Addr) (joined *batch, isFirst bool) {
	if len(packet) > maxBatched {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		if now := time.Now(); now.Sub(s.lastSent) > busyGap {
			s.lastSent = now
			return nil, false
		}
	}
	if isFirst = s.open == nil || s.open.count == maxBatch; isFirst {
		s.open = batches.Get().(*batch)
	}
	s.open.add(packet, client)
	return s.open, isFirst
}

// send returns the first error. A client that cannot be reached costs no other its reply.
func (s *batchSocket) send(b *batch) (first error) {
	s.mu.Lock()
	if s.open == b {
		s.open = nil
	}
	s.mu.Unlock()

	for unsent := b.messages[:b.count]; len(unsent) > 0; {
		sent, err := s.conn.WriteBatch(unsent, 0)
		unsent, first = unsent[max(sent, 1):], cmp.Or(first, err)
	}
	b.reset()
	batches.Put(b)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastSent = time.Now()
	return first
}

type batch struct {
	count    int
	messages [maxBatch]ipv4.Message
	packets  [maxBatch][]byte
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) add(packet []byte, client net.Addr) {
	b.packets[b.count] = packet
	b.messages[b.count] = ipv4.Message{Buffers: b.packets[b.count:][:1], Addr: client}
	b.count++
}

func (b *batch) reset() {
	clear(b.packets[:b.count])
	b.count = 0
}
