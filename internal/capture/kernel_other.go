//go:build !linux

package capture

import (
	"errors"
	"net/netip"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

var errNotLinux = errors.New("capture needs Linux")

func openKernel() (kernel, error) { return nil, errNotLinux }

func tryRules(rules) error { return errNotLinux }

func capturedDestination(uint8, netip.AddrPort, netip.AddrPort) netip.Addr { return netip.Addr{} }

// Exempt has nothing to exempt the process from.
func Exempt() error { return errNotLinux }

// RemoveRules has none to remove.
func RemoveRules(registry.Logger) {}
