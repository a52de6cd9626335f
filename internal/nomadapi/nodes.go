package nomadapi

import (
	"context"
	"net/netip"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// nodeCost is about what a node takes in a map, besides its texts.
const nodeCost = 128

// nodeRow is the part of api.NodeListStub that DNS needs.
type nodeRow struct {
	ID, Name, Datacenter, Address, Status, SchedulingEligibility string

	Drain   bool
	Drivers struct {
		Docker struct {
			Attributes struct {
				BridgeIP string `json:"driver.docker.bridge_ip"`
			}
		} `json:"docker"`
	}
	NodeResources struct{ Networks []struct{ IP string } }
}

// Nodes returns the nodes that are not down, by ID.
func (c *Client) Nodes(ctx context.Context, read Read) (map[string]registry.Node, Meta, error) {
	nodes, local := map[string]registry.Node{}, map[string]bool{}
	meta, err := c.listNodes(ctx, read, false, func(row *nodeRow, body *body) error {
		node := registry.Node{
			ID: row.ID, Name: row.Name, Datacenter: row.Datacenter, Address: row.Address,
			Ineligible:   row.Drain || row.SchedulingEligibility == api.NodeSchedulingIneligible,
			Disconnected: row.Status == api.NodeStatusDisconnected,
		}
		if row.isLocal(row.Address) {
			node.Address, local[row.ID] = "", true
		}
		nodes[row.ID] = node
		return body.keep(nodeCost + len(row.ID) + len(row.Name) + len(row.Datacenter) + len(row.Address))
	})
	if err != nil || len(local) == 0 {
		return nodes, meta, err
	}
	// The nodes' resources make the list several times as large, so they are read only now.
	more, err := c.listNodes(ctx, Read{Stale: read.Stale}, true, func(row *nodeRow, body *body) error {
		if !local[row.ID] {
			return nil
		}
		node := nodes[row.ID]
		node.Address = row.usableAddress()
		nodes[row.ID] = node
		return body.keep(len(node.Address))
	})
	meta.Size += more.Size
	return nodes, meta, err
}

func (c *Client) listNodes(ctx context.Context, read Read, withResources bool, visit func(*nodeRow, *body) error) (Meta, error) {
	ctx, cancel, query := read.prepare(ctx, "")
	defer cancel()
	query.Del("namespace")
	if withResources {
		query.Set("resources", "true")
	}
	return c.readTable(ctx, call{endpoint: "nodes", path: "/v1/nodes", query: query}, func(decoder *jsontext.Decoder, body *body) error {
		return jsonstream.Each(decoder, func(row *nodeRow) error {
			switch {
			case row.ID == "":
				return malformed("a node without an ID")
			case row.Status == api.NodeStatusDown:
				return nil
			}
			return visit(row, body)
		})
	})
}

// defaultBridges are the node's own addresses on Docker's, Nomad's and Podman's bridge.
var defaultBridges = []string{"172.17.0.1", "172.26.64.1", "10.88.0.1"}

// isLocal reports whether the address, used on another node, would lead to that other node.
func (n *nodeRow) isLocal(address string) bool {
	return isLoopback(address) || slices.Contains(defaultBridges, address) || address != "" && address == n.Drivers.Docker.Attributes.BridgeIP
}

func isLoopback(address string) bool {
	ip, err := netip.ParseAddr(address)
	return err == nil && ip.IsLoopback()
}

// usableAddress returns the address that the node gives its tasks, if others can use that.
func (n *nodeRow) usableAddress() string {
	for _, network := range n.NodeResources.Networks {
		switch {
		case isLoopback(network.IP) && isLoopback(n.Address):
			return n.Address // Its services are on loopback too: the cluster is one machine.
		case network.IP != "" && !n.isLocal(network.IP):
			return network.IP
		}
	}
	return ""
}
