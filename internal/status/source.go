// Package status gathers what the plugin knows into typed values, from which come _why,
// _status, the metrics, the page, its API and the command line.
package status

import (
	"net/netip"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/missing"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/virtual"
)

// Source is the parts of one stanza. It is complete before the first query.
type Source struct {
	Options *view.Options
	Live    *view.Live
	// Clusters matches Options.PerCluster.
	Clusters []ClusterParts
	// Publishers return the one whose turn it is, which in a reload is still the old one.
	Publishers []func() *publish.Publisher
	// Router is nil without the option virtual.
	Router *virtual.Router
	// Capturer is nil without the option capture.
	Capturer func() *capture.Capturer
	// Hosts returns what a hosts plugin of the same server has for a name. It may be nil.
	Hosts func(name string) []netip.Addr
	// Node is this node's ID, and Page the address of the page. Either may be empty.
	Node, Page string
	// ShortNames and HostNamespace are those of the option short_names.
	ShortNames    bool
	HostNamespace string

	tasks taskLimits
}

// ClusterParts are equal for stanzas that share a cluster.
type ClusterParts struct {
	Hostnames *hostnames.Resolver
	History   *History
	Missing   *missing.Tracker
	// Health is nil without the option, and Peers in any but the home cluster.
	Health Health
	Peers  *peers.Group
}

// Health is what is read of a health.Monitor.
type Health interface {
	Stats() health.Stats
	Withheld(registry.Key, *registry.Registration) registry.Withholding
}
