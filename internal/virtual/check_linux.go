package virtual

import (
	"fmt"
	"net/netip"

	"github.com/corednsnomad/coredns-nomad/internal/nft"
)

// Check returns why this node cannot have virtual addresses in the range, if it cannot. It changes no rule.
func Check(prefix netip.Prefix) error {
	if err := nft.Check(); err != nil {
		return fmt.Errorf("virtual needs %w", err)
	}
	return checkUnused(prefix)
}
