package virtual

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// socketBuffer must hold a whole transaction: about 250 bytes for a service of three
	// instances. It is a limit, not an allocation.
	socketBuffer = 128 << 20
	// replyTimeout ends the wait for an acknowledgement that the kernel never sends.
	replyTimeout = 30 * time.Second
	// lockName is an abstract socket, which belongs to a network namespace as the table
	// does, and which the kernel releases when its process dies.
	lockName = "@" + tableName + "/virtual"
)

// table is the kernel of Linux.
type table struct {
	sets
	table  *nftables.Table
	prefix netip.Prefix
	// boot is the ID of the node's present boot, or empty if that cannot be read.
	boot string

	// conn lasts, since closing one after a deletion waits for an RCU grace period.
	conn   *nftables.Conn
	socket *netlink.Conn
	locked io.Closer

	revisionNumber uint32
	// uses counts the routes of each chain, as last written.
	uses map[pickChain]int
}

func newTable(prefix netip.Prefix) *table {
	ours := &nftables.Table{Family: nftables.TableFamilyIPv4, Name: tableName}
	return &table{sets: newSets(ours), table: ours, prefix: prefix, boot: bootID()}
}

// use runs an exchange with the kernel. After a failure the socket may hold unread
// replies, so the next exchange gets a new one.
func (t *table) use(exchange func() error) error {
	if t.conn == nil {
		conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(t.configure))
		if err != nil {
			return err
		}
		t.conn = conn
	}
	err := t.socket.SetDeadline(time.Now().Add(replyTimeout))
	if err == nil {
		err = exchange()
	}
	if err != nil {
		t.disconnect()
	}
	return explained(err)
}

func (t *table) configure(socket *netlink.Conn) error {
	t.socket = socket
	return errors.Join(socket.SetWriteBuffer(socketBuffer), socket.SetReadBuffer(socketBuffer))
}

func (t *table) disconnect() {
	if t.conn != nil {
		_ = t.conn.CloseLasting()
		t.conn = nil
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
	line, _, _ := strings.Cut(err.Error(), "\n")
	return errors.New(line)
}

func (t *table) lock() error {
	locked, err := net.ListenPacket("unixgram", lockName)
	if err != nil {
		return fmt.Errorf("another process on this node uses virtual: %w", err)
	}
	t.locked = locked
	return nil
}

func (t *table) close() {
	t.disconnect()
	if t.locked != nil {
		_ = t.locked.Close()
		t.locked = nil
	}
}

func (t *table) exists() (bool, error) {
	_, err := t.conn.ListTableOfFamily(tableName, t.table.Family)
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil, err
}

func (t *table) replace(all rules) error {
	return t.use(func() error {
		t.conn.AddTable(t.table) // So that there is one to delete.
		t.conn.DelTable(t.table)
		t.conn.AddTable(t.table)
		for _, set := range t.all() {
			if err := t.conn.AddSet(set, nil); err != nil {
				return err
			}
		}
		t.addFixedChains()
		t.revisionNumber, t.uses = rand.Uint32(), map[pickChain]int{}
		return t.commit(newTransaction(t.sets, nil, all))
	})
}

func (t *table) update(before, after rules) error {
	tx := newTransaction(t.sets, before, after)
	tx.delete(t.revision, t.revisionElement())
	return t.use(func() error { return t.commit(tx) })
}

// intact notices a deleted table, a flushed one, and an older listing that was loaded
// from a file.
func (t *table) intact() bool {
	var intact bool
	err := t.use(func() error {
		revisions, err := t.conn.GetSetElements(t.revision)
		if err != nil {
			return err
		}
		hooked, err := t.conn.GetRules(t.table, &nftables.Chain{Name: "prerouting"})
		current := len(revisions) == 1 && bytes.Equal(revisions[0].Key, t.revisionElement().Key)
		intact = current && len(hooked) > 0
		return err
	})
	return err == nil && intact
}

// remove deletes the table, unless a Router has it, and reports whether it did.
func (t *table) remove() (removed bool, err error) {
	err = t.use(func() error {
		// A kernel that cannot be asked has no table of ours.
		if exists, _ := t.exists(); !exists {
			return nil
		}
		removed = t.lock() == nil
		if removed {
			t.conn.DelTable(t.table)
		}
		return t.conn.Flush()
	})
	return removed, err
}
