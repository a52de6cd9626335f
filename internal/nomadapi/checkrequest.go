package nomadapi

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// allocation has the addresses and ports that an allocation was given.
type allocation struct {
	AllocatedResources *api.AllocatedResources
	NetworkStatus      *api.AllocNetworkStatus
}

// request returns what Nomad's agent would ask for the check, or nil if we cannot be sure of that.
func (c *jobCheck) request(service *jobService, placed *allocation) *registry.CheckRequest {
	request := &registry.CheckRequest{Interval: c.Interval, Timeout: c.Timeout}
	request.Host, request.Port = c.target(service, placed)
	if c.Type == "http" {
		request.Scheme, request.Method, request.Path, request.Body = cmp.Or(c.Protocol, "http"), c.Method, c.Path, c.Body
		request.Header, request.SkipVerify = c.Header, c.TLSSkipVerify
	}
	// Only the agent knows the task's variables.
	text := fmt.Sprint(*request)
	if request.Port <= 0 || c.Type != "http" && c.Type != "tcp" || strings.Contains(text, "${") || len(text) >= maxCheckRequest {
		return nil
	}
	return request
}

// maxCheckRequest is below the length at which a text in a reply is cut.
const maxCheckRequest = 16 << 10

// target returns no port if it is not known, and no host for the registration's address.
func (c *jobCheck) target(service *jobService, placed *allocation) (host string, port int) {
	label := cmp.Or(c.PortLabel, service.PortLabel)
	number, _ := strconv.Atoi(label)
	outside, inside, hostIP := number, number, ""
	if placed.AllocatedResources != nil {
		for _, mapping := range placed.AllocatedResources.Shared.Ports {
			if mapping.Label == label {
				outside, inside, hostIP = mapping.Value, cmp.Or(max(mapping.To, 0), mapping.Value), mapping.HostIP
			}
		}
	}
	switch mode := cmp.Or(c.AddressMode, "host"); {
	case service.Address != "":
		return "", outside
	case mode == "host" && hostIP != "":
		return hostIP, outside
	case mode == service.AddressMode && strings.HasPrefix(mode, "alloc"):
		return "", inside
	case mode == "alloc" && placed.NetworkStatus != nil && placed.NetworkStatus.Address != "":
		return placed.NetworkStatus.Address, inside
	}
	return "", 0
}
