package view

import (
	"strings"
	"time"

	"github.com/coredns/coredns/plugin/pkg/fall"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Home names the cluster that the stanza's own options describe, and HomeIndex is its place among the clusters.
const (
	Home      = "home"
	HomeIndex = 0
)

// Options is the part of a stanza that decides what a name means, and what its answer is.
type Options struct {
	Zones names.Zones
	// Forward are the zones that PTR records point into, the best first.
	Forward    names.Zones
	PerCluster []ClusterOptions
	// Localities holds every <where> that is not a datacenter: the localities, the
	// clusters, names.Everywhere, and "" for a name without one.
	Localities map[string]*Locality

	DefaultNamespace string
	TTL, NegativeTTL uint32
	Fall             fall.F
	NodeNames        bool
	Explain          bool
}

// ClusterOptions says how to read one cluster's record set.
type ClusterOptions struct {
	Name      string
	Selection registry.Selection
	// MaxStale is 0 for no limit.
	MaxStale time.Duration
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
	// Cluster is an index into Options.PerCluster.
	Cluster          int
	Datacenter, Node string
	// Share is the member's weight in its tier, or 0 if none was given.
	Share int
}

// Target returns the name that the CNAME tier gives for a service, or "" if it gives none.
func (l *Locality) Target(selector *names.Selector) string {
	if l.CNAME == "" || selector.Group != names.ByService || selector.Tag != "" {
		return ""
	}
	target := strings.ReplaceAll(l.CNAME, "{service}", selector.Service)
	target = strings.ReplaceAll(target, "{namespace}", selector.Namespace)
	if !names.IsDomain(strings.TrimSuffix(target, ".")) {
		return ""
	}
	return target
}
