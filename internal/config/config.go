// Package config reads the nomad stanza of a Corefile.
package config

import (
	"net/netip"
	"time"

	"github.com/coredns/coredns/plugin/pkg/fall"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Home names the cluster that the stanza's own options describe, and HomeIndex is its place in Config.Clusters.
const (
	Home      = "home"
	HomeIndex = 0
)

// Config is one stanza, checked, with its defaults filled in.
type Config struct {
	Zones names.Zones
	// Forward are the zones that PTR records point into, the best first.
	Forward   names.Zones
	Clusters  []Cluster
	LocalNode LocalNode
	Peers     Peers
	// Virtual is the range of virtual addresses. It is not valid without the option.
	Virtual netip.Prefix
	// Localities holds every <where> that is not a datacenter: the localities, the
	// clusters, names.Everywhere, and "" for a name without one.
	Localities map[string]*Locality

	DefaultNamespace string
	TTL, NegativeTTL uint32
	// MaxAddresses is 0 for no limit.
	MaxAddresses int
	Fall         fall.F
	NodeNames    bool
	Explain      bool
	// ExplainTo are the clients for whom the names of explain exist, and Allow those who get any answer.
	ExplainTo, Allow Networks

	StartupTimeout time.Duration
	StateFile      string
	// Resolvers are host:port, or empty for those of resolv.conf.
	Resolvers []string

	Publish []Publish
}

// Cluster is one region to watch.
type Cluster struct {
	Name       string
	Connection nomadapi.Connection
	Selection  registry.Selection
	// MaxStale is 0 for no limit.
	MaxStale time.Duration
	Health   Health
}

// Health is the zero value if checks are not polled.
type Health struct {
	Interval time.Duration
	Rate     int
}

// Locality answers from the first of its tiers that has an instance.
type Locality struct {
	Tiers [][]Member
	// CNAME is the template of the last resort, or empty.
	CNAME string
	// KeepsAll is set if no member is demoted, even one that is out of contact.
	KeepsAll bool
}

// Member is a cluster, or one datacenter or node of it, in lower case.
type Member struct {
	// Cluster is an index into Config.Clusters.
	Cluster          int
	Datacenter, Node string
	// Share is the member's weight in its tier, or 0 if none was given.
	Share int
}
