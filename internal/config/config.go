// Package config reads the nomad stanza of a Corefile.
package config

import (
	"net/netip"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// Config is one stanza, checked, with its defaults filled in.
type Config struct {
	view.Options
	// Clusters matches PerCluster.
	Clusters  []Cluster
	LocalNode LocalNode
	Peers     Peers
	// Virtual is the range of virtual addresses. It is not valid without the option.
	Virtual netip.Prefix
	// Capture are the resolvers whose queries this server takes over.
	Capture []netip.Addr
	// ShortNames gives tasks the services of their namespace, and the node those of HostNamespace, if any.
	ShortNames    bool
	HostNamespace string

	// MaxAddresses is 0 for no limit.
	MaxAddresses int
	// ExplainTo are the clients who may see all that explain shows, and Allow those who get any answer.
	ExplainTo, Allow Networks
	// StatusPage are the addresses of the page.
	StatusPage []netip.AddrPort

	StartupTimeout time.Duration
	StateFile      string
	// Resolvers are host:port, or empty for those of resolv.conf.
	Resolvers []string

	Publish []Publish
	Secrets []Secret
}

// Cluster is one region to watch.
type Cluster struct {
	Name       string
	Connection nomadapi.Connection
	Selection  registry.Selection
	Health     Health
}

// Health is the zero value if checks are not polled.
type Health struct {
	Interval time.Duration
	Rate     int
}
