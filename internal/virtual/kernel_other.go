//go:build !linux

package virtual

import (
	"errors"
	"net/netip"
	"runtime"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func openKernel(netip.Prefix) (kernel, error) {
	return nil, errors.New("virtual needs Linux, and this is " + runtime.GOOS)
}

// RemoveRules does nothing: only Linux has rules.
func RemoveRules(registry.Logger) {}
