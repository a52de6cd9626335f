// Package status gathers what the plugin knows into typed values, from which come _why,
// _status, the metrics, the page, its API and the command line.
package status

import (
	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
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
}

// ClusterParts are equal for stanzas that share a cluster.
type ClusterParts struct {
	Hostnames *hostnames.Resolver
	// Health is nil without the option, and Peers in any but the home cluster.
	Health *health.Monitor
	Peers  *peers.Group
}
