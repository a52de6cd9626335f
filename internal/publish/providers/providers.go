// Package providers lists the places that a zone can be published in.
package providers

import (
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/cloudflare"
	"github.com/corednsnomad/coredns-nomad/internal/publish/rfc2136"
	"github.com/corednsnomad/coredns-nomad/internal/publish/route53"
)

// Kind is one kind of provider.
type Kind struct {
	// Usage names the argument of its line. Parse checks that, and returns it in one spelling.
	Usage string
	Parse func(string) (string, error)
	// Key describes the key file, if one is required.
	Key    string
	Limits publish.Limits
	open   func(zone string, c Config) publish.Provider
}

// Kinds is by the keyword in a publish block.
var Kinds = map[string]Kind{
	"rfc2136": {
		Usage: "HOST:PORT", Parse: rfc2136.ParsePrimary, Key: "a file that tsig-keygen wrote", Limits: rfc2136.Limits,
		open: func(zone string, c Config) publish.Provider { return rfc2136.New(zone, c.Target, c.KeyFile) },
	},
	"route53": {
		Usage: "ZONE_ID", Parse: route53.ParseZoneID, Limits: route53.Limits,
		open: func(zone string, c Config) publish.Provider { return route53.New(zone, c.Target, c.KeyFile) },
	},
	"cloudflare": {
		Usage: "ZONE_ID", Parse: cloudflare.ParseZoneID, Key: "a file that holds an API token", Limits: cloudflare.Limits,
		open: func(zone string, c Config) publish.Provider { return cloudflare.New(zone, c.Target, c.KeyFile) },
	},
}

// Config says where one zone is.
type Config struct {
	// Kind is a key of Kinds, and Target what its Parse has returned.
	Kind, Target string
	// KeyFile is opened only for a request: a key that comes late must not keep DNS from starting.
	KeyFile string
}

// Open makes no request, and reads no file.
func (c Config) Open(zone string) publish.Provider { return Kinds[c.Kind].open(zone, c) }
