package status

import (
	"cmp"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/health"
	"github.com/corednsnomad/coredns-nomad/internal/hostnames"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/version"
	"github.com/corednsnomad/coredns-nomad/internal/view"
	"github.com/corednsnomad/coredns-nomad/internal/virtual"
)

// Report is a server at one instant. What is nil is not configured, or not in a Brief.
type Report struct {
	Version string
	// Page is the address of the status page, or empty.
	Page       string
	Clusters   []Cluster
	Publishers []*publish.Status
	Virtual    *virtual.Stats
	Capture    *capture.Status
	Memory     []memory.Usage
}

// Cluster is one record set, and the parts that keep it current.
type Cluster struct {
	Name string
	*view.Cluster
	Hostnames hostnames.Stats
	Health    *health.Stats
	Peers     *Peers
	// Watched is set unless the data comes from a hub.
	Watched bool

	parts ClusterParts
}

// Peers is a server's part among its peers.
type Peers struct {
	peers.Status
	Dropped map[peers.Fault]uint64
	// Absent has the nodes without a working peer, by ID. Only a hub can tell.
	Absent map[string]peers.Absence
}

// Brief returns what can be had without a lock or a scan, as a query needs it.
// What several stanzas share is in it once.
func Brief(sources ...*Source) *Report {
	r := &Report{Version: version.String()}
	for _, s := range sources {
		v, group := s.Live.Current(), s.Clusters[view.HomeIndex].Peers
		r.Page = cmp.Or(r.Page, s.Page)
		for i, parts := range s.Clusters {
			r.addCluster(Cluster{Name: s.Options.PerCluster[i].Name, Cluster: &v.Clusters[i], Watched: group == nil || group.Watching(), parts: parts})
		}
		for _, current := range s.Publishers {
			r.addPublisher(current().Status())
		}
		if s.Capturer != nil {
			r.Capture = new(s.Capturer().Status())
		}
	}
	return r
}

func (r *Report) addCluster(c Cluster) {
	if slices.ContainsFunc(r.Clusters, func(other Cluster) bool { return other.Name == c.Name && other.parts == c.parts }) {
		return
	}
	if c.parts.Peers != nil {
		c.Peers = &Peers{Status: c.parts.Peers.Status()}
	}
	r.Clusters = append(r.Clusters, c)
}

func (r *Report) addPublisher(p *publish.Status) {
	if !slices.ContainsFunc(r.Publishers, func(other *publish.Status) bool { return other.Zone == p.Zone && other.Owner == p.Owner }) {
		r.Publishers = append(r.Publishers, p)
	}
}

// Full is Brief with all the rest.
func Full(sources ...*Source) *Report {
	r := Brief(sources...)
	r.Memory = memory.Report()
	for i := range r.Clusters {
		c := &r.Clusters[i]
		c.Hostnames = c.parts.Hostnames.Stats()
		if c.parts.Health != nil {
			c.Health = new(c.parts.Health.Stats())
		}
		if c.Peers != nil {
			c.Peers.Dropped, c.Peers.Absent = c.parts.Peers.Dropped(), c.parts.Peers.NodesWithoutPeer()
		}
	}
	for _, s := range sources {
		if s.Router != nil && r.Virtual == nil {
			r.Virtual = new(s.Router.Stats())
		}
	}
	return r
}
