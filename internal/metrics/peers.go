package metrics

import (
	"github.com/corednsnomad/coredns-nomad/internal/peers"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

var (
	peerRoleGauge       = newGauge(highest, "peer_role", "1 for the role that the server has among its peers.", "role")
	peerHubGauge        = newGauge(highest, "peer_hub_info", "1 for the hub that the peer follows.", "hub")
	peerLagGauge        = newGauge(highest, "peer_lag_seconds", "Time for a message to the hub and back, behind all changes on their way.")
	peerHubsGauge       = newGauge(highest, "peer_hubs", "Hubs that the peer knows of.")
	peerFollowersGauge  = newGauge(summed, "peer_followers", "Peers that follow this one.")
	peerRegisteredGauge = newGauge(highest, "peer_copies", "Peers that are registered.")
	peerDroppedGauge    = newGauge(counted, "peer_dropped_total", "Connections to peers that were ended or refused for a fault.", "reason")
	peerAbsentGauge     = newGauge(highest, "peer_node_without_copy", "1 for a node that has no working peer. Only hubs tell.", "node", "reason")
)

// addPeers reads a server's part among its peers, under the name of the cluster that they run in.
func (r readings) addPeers(name string, group *status.Peers) {
	for _, possible := range []peers.Role{peers.Hub, peers.Alone, peers.Follower, peers.Searching} {
		r.add(peerRoleGauge, name, string(possible), 0)
	}
	r.add(peerRoleGauge, name, string(group.Role), 1)
	if group.Hub != "" {
		r.add(peerHubGauge, name, group.Hub, 1)
	}
	r.add(peerLagGauge, name, "", group.Lag.Seconds())
	r.add(peerHubsGauge, name, "", float64(group.Hubs))
	r.add(peerFollowersGauge, name, "", float64(group.Followers))
	r.add(peerRegisteredGauge, name, "", float64(group.Registered))
	for fault, count := range group.Dropped {
		r.add(peerDroppedGauge, name, string(fault), float64(count))
	}
	for node, absence := range group.Absent {
		r[gaugeSeries{gauge: peerAbsentGauge, cluster: name, state: node, reason: string(absence)}] = 1
	}
}
