package peers

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc/test/bufconn"
)

// network connects hosts in memory, as testing/synctest requires. Hosts on different
// sides lose all that they send each other, and are told nothing of it.
type network struct {
	mu        sync.Mutex
	listeners map[string]*listener
	sides     map[string]int
	dials     int
}

func newNetwork() *network {
	return &network{listeners: map[string]*listener{}, sides: map[string]int{}}
}

func (n *network) move(host string, side int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sides[host] = side
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.sides)
}

func (n *network) isCut(a, b string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sides[a] != n.sides[b]
}

func (n *network) dialCount() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.dials
}

func (n *network) listen(address string) *listener {
	l := &listener{address: netip.MustParseAddrPort(address), accepted: make(chan net.Conn), closed: make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[address] = l
	return l
}

func (n *network) dialer(from string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		to, _, _ := net.SplitHostPort(address)
		if n.isCut(from, to) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		n.mu.Lock()
		l := n.listeners[address]
		n.dials++
		n.mu.Unlock()
		if l == nil {
			return nil, syscall.ECONNREFUSED
		}
		near, far := bufferedPipe()
		shared := &path{network: n, a: from, b: to}
		select {
		case l.accepted <- &conn{Conn: far, path: shared, remote: from}:
			return &conn{Conn: near, path: shared, remote: to}, nil
		case <-l.closed:
			return nil, syscall.ECONNREFUSED
		}
	}
}

func bufferedPipe() (near, far net.Conn) {
	pipes, accepted := bufconn.Listen(64<<10), make(chan net.Conn)
	go func() {
		end, _ := pipes.Accept()
		accepted <- end
	}()
	near, _ = pipes.Dial()
	return near, <-accepted
}

// path is what the two ends of a connection share. Once it has lost anything, it stays broken.
type path struct {
	network *network
	a, b    string
	broken  atomic.Bool
}

func (p *path) isBroken() bool {
	if p.network.isCut(p.a, p.b) {
		p.broken.Store(true)
	}
	return p.broken.Load()
}

type conn struct {
	net.Conn
	*path
	remote string
	closed atomic.Bool
}

func (c *conn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.remote), Port: 1} }

func (c *conn) Read(data []byte) (int, error) {
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	return c.Conn.Read(data)
}

func (c *conn) Write(data []byte) (int, error) {
	if c.isBroken() && !c.closed.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func (c *conn) Close() error {
	c.closed.Store(true)
	if c.isBroken() {
		return c.SetDeadline(time.Now()) // Only this end learns of it.
	}
	return c.Conn.Close()
}

func (c *conn) SetDeadline(deadline time.Time) error {
	if c.closed.Load() {
		deadline = time.Now()
	}
	return c.Conn.SetDeadline(deadline)
}

func (c *conn) SetReadDeadline(deadline time.Time) error  { return c.SetDeadline(deadline) }
func (c *conn) SetWriteDeadline(deadline time.Time) error { return c.SetDeadline(deadline) }

type listener struct {
	address  netip.AddrPort
	accepted chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.accepted:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }
