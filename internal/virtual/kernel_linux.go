package virtual

import (
	"errors"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func openKernel(prefix netip.Prefix) (kernel, error) {
	if !mayAdministerNetwork() {
		return nil, errors.New("virtual needs the capability CAP_NET_ADMIN, to write nftables rules")
	}
	return newTable(prefix), nil
}

func mayAdministerNetwork() bool {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return err == nil && capabilities[0].Effective&(1<<unix.CAP_NET_ADMIN) != 0
}

// RemoveRules deletes the rules that an earlier Router left on this node, unless one is
// running. Where there are none, or no right to look, it does and says nothing.
func RemoveRules(log registry.Logger) {
	if !mayAdministerNetwork() {
		return
	}
	t := newTable(netip.Prefix{})
	defer t.close()
	switch removed, err := t.remove(); {
	case removed && err != nil:
		log.Warningf("Cannot remove the rules of virtual addresses: %v. To fix: nft delete table ip %s", err, tableName)
	case removed:
		log.Infof("Removed the nftables table %q, since the option virtual is not set", tableName)
	}
}

// bootID is empty if /proc cannot be read.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// bootTime is when the node last started.
func bootTime() time.Time {
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(uptime.Nano()))
}
