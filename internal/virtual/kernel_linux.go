package virtual

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func openKernel(prefix netip.Prefix) (kernel, error) {
	if err := nft.Check(); err != nil {
		return nil, fmt.Errorf("virtual needs %w", err)
	}
	return newTable(prefix), checkUnused(prefix)
}

// RemoveRules deletes the rules that an earlier Router left on this node, unless one is
// running. Where there are none, or no right to look, it does and says nothing.
func RemoveRules(log registry.Logger) {
	if !nft.Permitted() {
		return
	}
	switch tried, err := nft.NewTable(tableName).Remove(); {
	case err != nil:
		log.Warningf("Cannot remove the rules of virtual addresses: %v. To fix: nft delete table ip %s", err, tableName)
	case tried:
		log.Infof("Removed the nftables table %q, since the option virtual is not set", tableName)
	}
}

// bootID is empty if /proc cannot be read.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// checkUnused refuses a range whose rules would cut the node off from a network of its own.
func checkUnused(prefix netip.Prefix) error {
	own, err := net.InterfaceAddrs()
	if err != nil {
		return fmt.Errorf("virtual: listing this node's addresses: %w", err)
	}
	for _, address := range own {
		network, err := netip.ParsePrefix(address.String())
		if err == nil && network.Overlaps(prefix) {
			return fmt.Errorf("virtual: the range %s overlaps this node's network %s: expected a range that nothing else uses", prefix, network)
		}
	}
	return nil
}
