package nomadapi

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// nodeCost is about what a node takes in a map, besides its texts.
const nodeCost = 128

// Nodes returns the nodes that are not down, by ID.
func (c *Client) Nodes(ctx context.Context, read Read) (map[string]registry.Node, Meta, error) {
	ctx, cancel, query := read.prepare(ctx, "")
	defer cancel()
	query.Del("namespace")
	nodes := map[string]registry.Node{}
	meta, err := c.readTable(ctx, call{endpoint: "nodes", path: "/v1/nodes", query: query}, func(decoder *jsontext.Decoder, body *body) error {
		return jsonstream.Each(decoder, func(row *struct{ ID, Name, Datacenter, Address, Status string }) error {
			if row.ID == "" {
				return malformed("a node without an ID")
			}
			if row.Status == api.NodeStatusDown {
				return nil
			}
			nodes[row.ID] = registry.Node{ID: row.ID, Name: row.Name, Datacenter: row.Datacenter, Address: row.Address}
			return body.keep(nodeCost + len(row.ID) + len(row.Name) + len(row.Datacenter) + len(row.Address))
		})
	})
	return nodes, meta, err
}
