package status

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// Server is a Report in the form that the API promises, with what the hubs say of the other nodes.
type Server struct {
	Version string `json:"version"`
	Node    string `json:"node,omitempty"`
	Page    string `json:"page"`
	// Problems leaves out those of services.
	Problems   []Problem  `json:"problems"`
	Clusters   []Data     `json:"clusters"`
	Peers      *PeerGroup `json:"peers,omitempty"`
	Publishing []Zone     `json:"publishing"`
	Memory     []Share    `json:"memory"`
}

// Data is how current a cluster's record set is.
type Data struct {
	Name       string    `json:"name"`
	State      string    `json:"state"`
	StaleSince time.Time `json:"stale_since,omitzero"`
	Index      uint64    `json:"index"`
	Services   int       `json:"services"`
	Instances  int       `json:"instances"`
	LastError  string    `json:"last_error,omitempty"`
}

// PeerGroup is who follows whom.
type PeerGroup struct {
	Role peers.Role `json:"role"`
	Hubs []Hub      `json:"hubs"`
	// Versions counts the servers that the hubs hear, by version.
	Versions map[string]int `json:"versions"`
}

// Hub has only its Node and Address unless it has Answered.
type Hub struct {
	Peer
	Answered bool `json:"answered"`
	// Followers may be fewer than FollowerCount. Those with the hub's version are then left out first.
	Followers     []Peer `json:"followers"`
	FollowerCount int    `json:"follower_count"`
}

// Peer is a server of the group. Its Node is a name, or else an ID.
type Peer struct {
	Node    string `json:"node,omitempty"`
	Address string `json:"address,omitempty"`
	Version string `json:"version,omitempty"`
	Self    bool   `json:"self,omitzero"`
}

// Zone is a published zone. A follower has only its name, owner and role.
type Zone struct {
	Zone   string                `json:"zone"`
	Owner  string                `json:"owner"`
	Role   publish.Role          `json:"role"`
	Error  string                `json:"error,omitempty"`
	Counts map[publish.State]int `json:"counts"`
	// Names are the first, those in trouble before the rest.
	Names []PublishedName `json:"names"`
}

// Share is the memory of one part. Its limit is 0 if there is none.
type Share struct {
	Part       memory.Part `json:"part"`
	UsedBytes  int         `json:"used_bytes"`
	LimitBytes int         `json:"limit_bytes"`
	Exhausted  bool        `json:"exhausted"`
}

// NodeName returns this node's name, or else its ID, or "".
func (s *Source) NodeName() string {
	return cmp.Or(nodeName(s.Live.Current().Home().Snapshot, s.Node), s.Node)
}

// Server waits for the hubs, but not for long.
func (s *Source) Server(ctx context.Context) *Server {
	r := Full(s)
	server := &Server{Version: r.Version, Node: s.NodeName(), Page: r.Page, Problems: r.problems().sorted()}
	for _, c := range r.Clusters {
		data := Data{
			Name: c.Name, State: c.State(), StaleSince: c.Status.StaleSince, Index: c.Status.Index,
			Services: c.Counts.Services, LastError: printable(c.Status.LastError, longestReason),
		}
		for _, count := range c.Counts.Instances {
			data.Instances += count
		}
		server.Clusters = append(server.Clusters, data)
	}
	if home := r.Clusters[view.HomeIndex]; home.Peers != nil {
		server.Peers = peerGroup(home.Snapshot, home.Peers.Role, home.parts.Peers.Members(ctx))
	}
	for _, p := range r.Publishers {
		zone := Zone{Zone: trimDot(p.Zone), Owner: p.Owner, Role: p.Role, Error: printable(p.Error, longestReason), Counts: maps.Clone(p.Counts)}
		maps.DeleteFunc(zone.Counts, func(_ publish.State, count int) bool { return count == 0 })
		for _, name := range slices.Concat(p.Unsettled, p.Rejected, p.Published) {
			zone.Names = append(zone.Names, publishedName(name))
		}
		server.Publishing = append(server.Publishing, zone)
	}
	for _, usage := range r.Memory {
		server.Memory = append(server.Memory, Share{usage.Part, usage.Used, usage.Limit, usage.Exhausted})
	}
	return server
}

// olderRelease is the version of a peer that does not tell.
const olderRelease = "unknown"

func peerGroup(home *catalog.Snapshot, role peers.Role, hubs []peers.HubMembers) *PeerGroup {
	version := func(release string) string { return printable(cmp.Or(release, olderRelease), longestName) }
	peer := func(m peers.Member) Peer {
		return Peer{cmp.Or(nodeName(home, m.Node), printable(m.Node, longestName)), printable(m.Address, longestName), version(m.Release), m.Self}
	}
	group := &PeerGroup{Role: role, Versions: map[string]int{}}
	for _, members := range hubs {
		hub := Hub{Peer: peer(members.Hub), Answered: members.Answered}
		group.Versions[hub.Version]++
		for release, count := range members.Releases {
			hub.FollowerCount += count
			group.Versions[version(release)] += count
		}
		for _, follower := range members.Followers {
			hub.Followers = append(hub.Followers, peer(follower))
		}
		slices.SortStableFunc(hub.Followers, func(a, b Peer) int { return cmp.Compare(a.Node, b.Node) })
		group.Hubs = append(group.Hubs, hub)
	}
	return group
}
