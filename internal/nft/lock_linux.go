package nft

import (
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/mdlayher/netlink"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// NFULNL_MSG_CONFIG, NFULA_CFG_CMD and NFULNL_CFG_CMD_BIND.
const logConfig, logCommand, logBind = 1, 1, 1

var errLocked = errors.New("another process on this node has the lock")

// Lock fails while another Table of this name has the lock, in any process.
//
// The lock is a group of the kernel's packet log, to which nothing is logged. A group
// has one listener, who needs CAP_NET_ADMIN. It belongs to a network namespace as the
// table does, and is free again when its process dies. A table with an owner would do
// that too, but a ruleset that was saved with one in it cannot be loaded.
func (t *Table) Lock() error {
	if t.lock != nil {
		return nil
	}
	// Firewalls log to groups with low numbers.
	group := uint16(crc32.ChecksumIEEE([]byte(t.Name))) | 1<<15
	request, err := netfilter.MarshalNetlink(
		netfilter.Header{SubsystemID: netfilter.NFSubsysULOG, MessageType: logConfig, ResourceID: group, Flags: netlink.Request | netlink.Acknowledge},
		[]netfilter.Attribute{{Type: logCommand, Data: []byte{logBind}}})
	if err != nil {
		return err
	}
	t.lock, err = netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err == nil {
		_, err = t.lock.Execute(request)
	}
	if err == nil {
		return nil
	}
	t.unlock()
	if errors.Is(err, unix.EPERM) && Permitted() {
		return fmt.Errorf("%w of the table %q, which is the nflog group %d", errLocked, t.Name, group)
	}
	return fmt.Errorf("locking the table %q through the kernel's nfnetlink_log: %w", t.Name, err)
}

func (t *Table) unlock() {
	if t.lock != nil {
		_ = t.lock.Close()
		t.lock = nil
	}
}
