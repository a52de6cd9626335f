package nft

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// socketBuffer must hold a whole transaction. It is a limit, not an allocation.
	socketBuffer = 16 << 20
	// replyTimeout ends the wait for an acknowledgement that the kernel never sends.
	replyTimeout = 30 * time.Second
)

// Permitted reports whether the process has the capability CAP_NET_ADMIN.
func Permitted() bool {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return err == nil && capabilities[0].Effective&(1<<unix.CAP_NET_ADMIN) != 0
}

// Check returns what this process lacks to keep a table, in words that follow "needs". It changes no rule.
func Check() error {
	if !Permitted() {
		return errors.New("the capability CAP_NET_ADMIN, to write nftables rules")
	}
	unused := NewTable("coredns-nomad-check")
	defer unused.Close()
	if _, err := unused.Exists(); err != nil {
		return fmt.Errorf("a kernel with nftables: %w", err)
	}
	if err := unused.Lock(); err != nil && !errors.Is(err, errLocked) {
		return fmt.Errorf("a kernel with nfnetlink_log: %w", errors.Unwrap(err))
	}
	return nil
}

// Table is one table of the family ip, for one goroutine at a time.
type Table struct {
	*nftables.Table

	// conn lasts, since closing one after a deletion waits for an RCU grace period.
	conn                 *nftables.Conn
	socket, reader, lock *netlink.Conn
}

// NewTable neither connects nor writes.
func NewTable(name string) *Table {
	return &Table{Table: &nftables.Table{Family: nftables.TableFamilyIPv4, Name: name}}
}

// Use runs an exchange with the kernel, and then commits what that has queued, whole
// or not at all. After a failure the socket may hold unread replies, so the next
// exchange gets a new one.
func (t *Table) Use(exchange func(*nftables.Conn) error) error {
	if t.conn == nil {
		conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(t.configure))
		if err != nil {
			return err
		}
		t.conn = conn
	}
	err := t.socket.SetDeadline(time.Now().Add(replyTimeout))
	if err == nil {
		err = exchange(t.conn)
	}
	if err == nil {
		err = t.conn.Flush()
	}
	if err != nil {
		t.disconnect()
	}
	return explained(err)
}

func (t *Table) configure(socket *netlink.Conn) error {
	t.socket = socket
	return errors.Join(socket.SetWriteBuffer(socketBuffer), socket.SetReadBuffer(socketBuffer))
}

func (t *Table) disconnect() {
	if t.conn != nil {
		_ = t.conn.CloseLasting()
		t.conn = nil
	}
	if t.reader != nil {
		_ = t.reader.Close()
		t.reader = nil
	}
}

// explained keeps the first of the errors, of which there is one for each message.
func explained(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EMSGSIZE), errors.Is(err, unix.ENOBUFS):
		return fmt.Errorf("%w: in a user namespace, raise net.core.wmem_max and net.core.rmem_max on the host", err)
	}
	if line, _, several := strings.Cut(err.Error(), "\n"); several {
		return errors.New(line)
	}
	return err
}

// Close releases the lock and leaves the rules. The Table may be used again.
func (t *Table) Close() {
	t.disconnect()
	t.unlock()
}

// Exists reports whether the kernel has the table.
func (t *Table) Exists() (bool, error) {
	err := t.Use(func(conn *nftables.Conn) error {
		_, err := conn.ListTableOfFamily(t.Name, t.Family)
		return err
	})
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil, err
}

// Empty queues a new table in place of any that exists.
func (t *Table) Empty(conn *nftables.Conn) {
	conn.AddTable(t.Table) // So that there is one to delete.
	conn.DelTable(t.Table)
	conn.AddTable(t.Table)
}

// Remove deletes the table, unless another has its lock, and reports whether it tried.
// A kernel that cannot be asked has no table of ours.
func (t *Table) Remove() (tried bool, err error) {
	defer t.Close()
	if exists, _ := t.Exists(); !exists || t.Lock() != nil {
		return false, nil
	}
	return true, t.Use(func(conn *nftables.Conn) error {
		conn.DelTable(t.Table)
		return nil
	})
}

// Chain is a chain with its rules. One without a Hook is reached only from others.
type Chain struct {
	Name     string
	Type     nftables.ChainType
	Hook     *nftables.ChainHook
	Priority nftables.ChainPriority
	Rules    []Rule
}

// AddChains queues chains, which may exist, and appends their rules.
func (t *Table) AddChains(conn *nftables.Conn, chains ...Chain) {
	for _, chain := range chains {
		added := &nftables.Chain{Table: t.Table, Name: chain.Name}
		if chain.Hook != nil {
			added.Type, added.Hooknum, added.Priority = chain.Type, chain.Hook, &chain.Priority
		}
		conn.AddChain(added)
	}
	for _, chain := range chains {
		for _, rule := range chain.Rules {
			conn.AddRule(&nftables.Rule{Table: t.Table, Chain: &nftables.Chain{Name: chain.Name}, Exprs: rule})
		}
	}
}

// Renew queues elements with a new timeout, whether or not the set has them. Adding
// one that exists changes its timeout only since Linux 6.12.
func Renew(conn *nftables.Conn, set *nftables.Set, elements ...nftables.SetElement) error {
	return errors.Join(conn.SetAddElements(set, elements), conn.SetDeleteElements(set, elements), conn.SetAddElements(set, elements))
}
