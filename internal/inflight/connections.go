package inflight

import (
	"cmp"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

const (
	// idleConnection is a goroutine and a socket.
	idleConnection = 16 << 10
	// recordSize is a record in a message, and in its packed form twice.
	recordSize = 256
	// sendBuffer holds the largest reply. Left alone, the kernel would take megabytes for each client.
	sendBuffer = 96 << 10
	// A client may leave a reply unread for maxStall. A secondary may be busy for longer.
	maxStall, maxTransferStall = 5 * time.Second, 30 * time.Second
	sweepPeriod                = time.Second
)

// connectionTable holds the TCP connections. When they take too much it closes the one that takes
// most, else one that has asked nothing, else the one that has been quiet for longest: a new client is
// never refused for the sake of those who do not read.
type connectionTable struct {
	account *memory.Account
	// written has as its keys the connections that have begun or ended a write since they were measured.
	// A writer takes no lock, or under load many would wait for it, each with its whole reply.
	written sync.Map

	// entering counts the connections that wait for mu before a read, and so are in no account.
	entering atomic.Int32

	mu   sync.Mutex
	open map[*net.TCPConn]*connection
	// changes counts those since the last sweep.
	changes  int
	sweepSet bool
}

type connection struct {
	socket *net.TCPConn
	// writing is what a write under way holds.
	writing atomic.Int64
	// message is writing as it was measured, and unsent what the kernel held then.
	message, unsent int
	// query is the length of an unusually long one.
	query    int
	activeAt time.Time
	// maxStall is 0 until it has brought a query.
	maxStall time.Duration
}

func (c *connection) size() int { return idleConnection + c.query + c.message + c.unsent }

func newConnectionTable(account *memory.Account) *connectionTable {
	return &connectionTable{account: account, open: map[*net.TCPConn]*connection{}}
}

// watch returns the writer for a query that came over TCP, or nil if the connection has been dropped.
// It waits until the client has made room for the last reply, so that no write waits with a whole message.
func (t *connectionTable) watch(w dns.ResponseWriter, query *dns.Msg) dns.ResponseWriter {
	socket := socketOf(w)
	if socket == nil {
		return w
	}
	stall := maxStall
	if qtype := query.Question[0].Qtype; qtype == dns.TypeAXFR || qtype == dns.TypeIXFR {
		stall = maxTransferStall
	}
	c := t.update(socket, func(c *connection) {
		if c.activeAt = time.Now(); c.maxStall != stall {
			c.maxStall = stall
			limitStall(socket, stall)
			_ = socket.SetWriteBuffer(sendBuffer)
		}
	})
	for pause := time.Millisecond; ; pause = min(2*pause, sweepPeriod) {
		if unsent, err := unsentBytes(socket); err != nil {
			return nil
		} else if unsent == 0 {
			return &watchedWriter{w, t, c}
		}
		time.Sleep(pause)
	}
}

// update enters a connection if it is new, changes it, and makes room for it.
func (t *connectionTable) update(socket *net.TCPConn, change func(*connection)) *connection {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, before := t.open[socket], 0
	if c == nil {
		c = &connection{socket: socket, activeAt: time.Now()}
		t.open[socket] = c
	} else {
		before = c.size()
	}
	change(c)
	t.account.Charge("", c.size()-before)
	t.measureWritten()
	t.makeRoom(c)
	t.sweepSoon()
	return c
}

type watchedWriter struct {
	dns.ResponseWriter
	table      *connectionTable
	connection *connection
}

func (w *watchedWriter) WriteMsg(m *dns.Msg) error {
	w.setWriting(recordSize * (1 + len(m.Answer) + len(m.Ns) + len(m.Extra)))
	defer w.setWriting(0)
	return w.ResponseWriter.WriteMsg(m)
}

func (w *watchedWriter) setWriting(bytes int) {
	w.connection.writing.Store(int64(bytes))
	w.table.written.Store(w.connection, nil)
}

// ConnectionState implements dns.ConnectionStater, through which plugins see a client's TLS.
func (w *watchedWriter) ConnectionState() *tls.ConnectionState {
	if stater, ok := w.ResponseWriter.(dns.ConnectionStater); ok {
		return stater.ConnectionState()
	}
	return nil
}

func (t *connectionTable) measureWritten() {
	for key := range t.written.Range {
		t.written.Delete(key)
		if c := key.(*connection); t.open[c.socket] == c {
			c.activeAt = time.Now()
			t.measure(c)
		}
	}
}

// measure asks the kernel about a connection. It forgets one that is closed, and returns false.
func (t *connectionTable) measure(c *connection) bool {
	unsent, err := unsentBytes(c.socket)
	if err != nil {
		t.forget(c)
		return false
	}
	before := c.size()
	c.message, c.unsent = int(c.writing.Load()), unsent
	t.account.Charge("", c.size()-before)
	return true
}

func (t *connectionTable) forget(c *connection) {
	delete(t.open, c.socket)
	t.account.Charge("", -c.size())
}

func (t *connectionTable) drop(c *connection) {
	if c.unsent > 0 {
		_ = c.socket.SetLinger(0) // Or the kernel would go on holding the reply.
	}
	go c.socket.Close() // It waits for the reader to be run, and we hold mu.
	t.forget(c)
}

func (t *connectionTable) makeRoom(spared *connection) {
	// Nobody tells us of a close, so a sweep comes first, unless there was one just now.
	if t.changes++; t.account.Free() == 0 && t.changes > len(t.open)/4 {
		t.sweep()
	}
	for t.account.Free() == 0 {
		victim := t.victim(spared)
		if victim == nil {
			return
		}
		if before := victim.size(); t.measure(victim) && victim.size() >= before {
			_ = t.account.Refuse("too many TCP clients are connected or leave replies unread, so some are dropped, such as %s", victim.socket.RemoteAddr())
			t.drop(victim)
		}
	}
}

// victim returns nil if all would fit but for messages that nothing holds up, and so are about to go.
func (t *connectionTable) victim(spared *connection) (worst *connection) {
	lasting := 0
	for _, c := range t.open {
		if c.message > 0 && c.unsent == 0 {
			lasting += idleConnection
			continue
		}
		lasting += c.size()
		if c != spared && (worst == nil || cmp.Or(cmp.Compare(c.size(), worst.size()), cmp.Compare(worst.maxStall, c.maxStall), worst.activeAt.Compare(c.activeAt)) > 0) {
			worst = c
		}
	}
	if lasting < t.account.Limit() {
		return nil
	}
	return worst
}

// sweep forgets the connections that are closed, and drops those that have stalled.
func (t *connectionTable) sweep() {
	t.changes = 0
	for _, c := range t.open {
		if t.measure(c) && c.maxStall > 0 && c.unsent+c.message > 0 && time.Since(c.activeAt) > c.maxStall {
			t.drop(c)
		}
	}
}

func (t *connectionTable) sweepSoon() {
	if t.sweepSet || len(t.open) == 0 {
		return
	}
	t.sweepSet = true
	time.AfterFunc(sweepPeriod, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.measureWritten()
		t.sweep()
		t.makeRoom(nil)
		t.sweepSet = false
		t.sweepSoon()
	})
}
