package nomadapi

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Network is how an allocation's ports are reached on its own node.
type Network struct {
	// Pending is set if the allocation has a network of its own whose address its
	// node has not reported yet.
	Pending bool
	// Ports maps the node's address and port to the allocation's. It is empty unless the
	// group has a network of its own: the mode bridge, or one of CNI's.
	Ports map[netip.AddrPort]netip.AddrPort
	// Created and Modified are by the clock of Nomad's servers.
	Created, Modified time.Time
}

// allocation leaves out the job, which is most of the reply.
type allocation struct {
	AllocatedResources     *api.AllocatedResources
	NetworkStatus          *api.AllocNetworkStatus
	CreateTime, ModifyTime int64
}

// Network reads the address and port mapping of an allocation.
func (c *Client) Network(ctx context.Context, alloc string) (Network, error) {
	if !plainName.MatchString(alloc) {
		return Network{}, malformed("allocation ID %q", alloc)
	}
	ctx, cancel, query := Read{Stale: true}.prepare(ctx, AllNamespaces)
	defer cancel()
	var read allocation
	err := c.do(ctx, call{endpoint: "allocation", path: "/v1/allocation/" + alloc, query: query, read: func(reply *http.Response, _ *agent) (err error) {
		read, err = decode[allocation](reply)
		return err
	}})
	if err != nil {
		return Network{}, err
	}
	return read.network(), nil
}

func (a *allocation) network() Network {
	network := Network{Created: time.Unix(0, a.CreateTime), Modified: time.Unix(0, a.ModifyTime)}
	if a.AllocatedResources == nil || !slices.ContainsFunc(a.AllocatedResources.Shared.Networks, mapsPorts) {
		return network
	}
	if a.NetworkStatus == nil || a.NetworkStatus.Address == "" {
		network.Pending = true
		return network
	}
	inside, err := netip.ParseAddr(a.NetworkStatus.Address)
	if err != nil || !inside.Is4() {
		return network
	}
	network.Ports = map[netip.AddrPort]netip.AddrPort{}
	for _, port := range a.AllocatedResources.Shared.Ports {
		outside, err := netip.ParseAddr(port.HostIP)
		if err != nil {
			continue
		}
		to := port.To
		if to <= 0 { // Both 0 and -1 stand for the same port as outside.
			to = port.Value
		}
		network.Ports[netip.AddrPortFrom(outside, uint16(port.Value))] = netip.AddrPortFrom(inside, uint16(to))
	}
	return network
}

func mapsPorts(network *api.NetworkResource) bool {
	return network != nil && !slices.Contains([]string{"", "host", "none"}, network.Mode)
}
