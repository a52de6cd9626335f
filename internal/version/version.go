// Package version says which release runs.
package version

import (
	"runtime/debug"
)

const module = "github.com/corednsnomad/coredns-nomad"

// linked is set by make build.
var linked string

// String returns what make build was given or else, in a CoreDNS that
// was built through plugin.cfg, the version that its go.mod requires.
func String() string {
	if linked != "" {
		return linked
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dependency := range build.Deps {
			if dependency.Path == module {
				return dependency.Version
			}
		}
	}
	return "dev"
}
