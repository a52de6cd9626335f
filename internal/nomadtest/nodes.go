package nomadtest

import (
	"maps"
	"net/http"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// SetNode adds or changes a node. One that is Gone stays listed, as down.
func (c *Cluster) SetNode(node registry.Node) {
	c.writeNodes(func() { c.table.nodes[node.ID] = node })
}

// PurgeNode removes a node from the list.
func (c *Cluster) PurgeNode(id string) {
	c.writeNodes(func() { delete(c.table.nodes, id) })
}

// nodesScope counts the writes to the table of nodes. No service has its key.
func nodesScope() registry.Key { return registry.Key{Service: "nodes"} }

func (c *Cluster) writeNodes(write func()) {
	c.update(func() {
		write()
		c.raftIndex += indexStep
		c.table.nodesIndex = c.raftIndex
		c.writes[nodesScope()]++
	})
}

func nodesQuery() query {
	return query{nodesScope(), func(table *Snapshot, token Token) reply {
		if !token.ReadNodes {
			return denied
		}
		rows := []api.NodeListStub{}
		for _, id := range slices.Sorted(maps.Keys(table.nodes)) {
			node, status := table.nodes[id], api.NodeStatusReady
			switch {
			case node.Gone:
				status = api.NodeStatusDown
			case node.Disconnected:
				status = api.NodeStatusDisconnected
			}
			row := api.NodeListStub{ID: id, Name: node.Name, Datacenter: node.Datacenter, Address: node.Address, Status: status}
			row.NodeResources = &api.NodeResources{Networks: []*api.NetworkResource{{IP: node.Address}}}
			if node.Ineligible {
				row.SchedulingEligibility = api.NodeSchedulingIneligible
			}
			rows = append(rows, row)
		}
		return reply{status: http.StatusOK, body: rows, index: table.nodesIndex}
	}}
}
