package metrics

import (
	"github.com/corednsnomad/coredns-nomad/internal/peers"
)

var (
	peerRoleGauge      = newGauge(highest, "peer_role", "1 for the role that the copy has among its peers.", "role")
	peerHubGauge       = newGauge(highest, "peer_hub_info", "1 for the hub that the copy follows.", "hub")
	peerLagGauge       = newGauge(highest, "peer_lag_seconds", "Time for a message to the hub and back, behind all changes on their way.")
	peerHubsGauge      = newGauge(highest, "peer_hubs", "Hubs that the copy knows of.")
	peerFollowersGauge = newGauge(summed, "peer_followers", "Copies that follow this one.")
	peerCopiesGauge    = newGauge(highest, "peer_copies", "Copies that are registered.")
	peerDroppedGauge   = newGauge(counted, "peer_dropped_total", "Connections to peers that were ended or refused for a fault.", "reason")
	peerAbsentGauge    = newGauge(highest, "peer_node_without_copy", "1 for a node that has no working copy. Only hubs tell.", "node", "reason")
)

// AddPeers reads a copy's part among its peers, under the name of the cluster that they run in.
func (r Readings) AddPeers(name string, group *peers.Group) {
	status := group.Status()
	for _, possible := range []peers.Role{peers.Hub, peers.Alone, peers.Follower, peers.Searching} {
		r.add(peerRoleGauge, name, string(possible), 0)
	}
	r.add(peerRoleGauge, name, string(status.Role), 1)
	if status.Hub != "" {
		r.add(peerHubGauge, name, status.Hub, 1)
	}
	r.add(peerLagGauge, name, "", status.Lag.Seconds())
	r.add(peerHubsGauge, name, "", float64(status.Hubs))
	r.add(peerFollowersGauge, name, "", float64(status.Followers))
	r.add(peerCopiesGauge, name, "", float64(status.Copies))
	for fault, count := range group.Dropped() {
		r.add(peerDroppedGauge, name, string(fault), float64(count))
	}
	for node, absence := range group.NodesWithoutCopy() {
		r[gaugeSeries{gauge: peerAbsentGauge, cluster: name, state: node, reason: string(absence)}] = 1
	}
}
