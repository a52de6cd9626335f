package peers

import (
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

const (
	// coverGrace is how long a node's peer may be out of touch, as between two hubs, before a hub polls for it.
	coverGrace = 3 * time.Second
	// While no more than fewLeaving are, their polls cost little, and may find a node dead: they wait only shortGrace.
	fewLeaving = 4
	shortGrace = time.Second
)

// identify returns what a peer says of itself. Its node is empty unless it polls it.
func identify(peer *wire.Peer) member {
	return member{address: peer.GetAddress(), node: peer.GetNode()}
}

// counts holds no zero.
type counts[K comparable] map[K]int

type peerCounts = counts[member]

func (c counts[K]) add(key K, delta int) {
	c[key] += delta
	if c[key] == 0 {
		delete(c, key)
	}
}

// presence is this hub, and the peers that it hears, or one that it is linked to does.
type presence struct {
	addresses, nodes counts[string]
	// leftAt holds the nodes whose peer left less than coverGrace ago.
	leftAt map[string]time.Time
	// changed is set when a node gains or loses its peer.
	changed bool
	// followers counts this hub's own.
	followers int
}

func newPresence(self *wire.Peer) presence {
	p := presence{addresses: counts[string]{}, nodes: counts[string]{}, leftAt: map[string]time.Time{}, changed: true}
	p.add(identify(self), +1)
	return p
}

func (p *presence) add(peer member, delta int) {
	p.addresses.add(peer.address, delta)
	if peer.node == "" {
		return
	}
	p.nodes.add(peer.node, delta)
	p.changed = true
	if p.nodes[peer.node] == 0 {
		p.leftAt[peer.node] = time.Now()
	} else {
		delete(p.leftAt, peer.node)
	}
}

// polled returns the nodes whose own peers poll them, or did a moment ago. It returns nil if they are as they were.
func (p *presence) polled() map[string]bool {
	grace := coverGrace
	if len(p.leftAt) <= fewLeaving {
		grace = shortGrace
	}
	for node, at := range p.leftAt {
		if time.Since(at) >= grace {
			delete(p.leftAt, node)
			p.changed = true
		}
	}
	if !p.changed {
		return nil
	}
	p.changed = false
	polled := make(map[string]bool, len(p.nodes))
	for node := range p.nodes {
		polled[node] = true
	}
	for node := range p.leftAt {
		polled[node] = true
	}
	return polled
}

// silent returns the nodes that have a registered peer, but none that is heard.
func (p *presence) silent(registered []member) map[string]bool {
	nodes := map[string]bool{}
	for _, peer := range registered {
		if p.addresses[peer.address] == 0 {
			nodes[peer.node] = true
		}
	}
	for _, peer := range registered {
		if nodes[peer.node] && p.addresses[peer.address] > 0 {
			delete(nodes, peer.node)
		}
	}
	return nodes
}

// Absence is why a node has no working peer. The values are metric labels.
type Absence string

// The absences.
const (
	// absentSilent has a registered peer that no hub hears.
	absentSilent Absence = "silent"
	// absentUnregistered has no registered peer, though it is up or runs other services.
	absentUnregistered Absence = "unregistered"
)

// NodesWithoutPeer returns the IDs of the home cluster's nodes that should have a working peer, and have none.
// Only a hub can tell, or one of the first peers while it is alone. Any other returns nil.
func (g *Group) NodesWithoutPeer() map[string]Absence {
	h := g.hub.Load()
	if h == nil {
		return nil
	}
	records, place := g.home().records(), g.directory.position(nil)
	ranking, _ := g.directory.rankings()
	peers := ranking.members()

	h.mu.Lock()
	defer h.mu.Unlock()
	if !g.directory.isRecorded() || !h.knowsAbsences(place) {
		return nil
	}
	absent := map[string]Absence{}
	for node := range records.Nodes {
		absent[node.ID] = absentUnregistered
	}
	for service := range records.Services {
		for registration := range service.Registrations.All {
			absent[registration.Node] = absentUnregistered
		}
	}
	for _, registered := range peers {
		delete(absent, registered.node)
	}
	for node := range h.presence.silent(peers) {
		absent[node] = absentSilent
	}
	for node := range records.Nodes {
		if node.Ineligible || node.Disconnected {
			delete(absent, node.ID) // Nomad would place no peer there.
		}
	}
	delete(absent, "")
	return absent
}
