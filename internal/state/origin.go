package state

import (
	"path"
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Origin says where data came from and how it was selected. Nomad tells a reader no
// cluster ID, so the addresses stand for the cluster. It holds no secret.
type Origin struct {
	Addresses  []string `json:"addresses"`
	Region     string   `json:"region,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	Filter     string   `json:"filter,omitempty"`
}

// taskAPI stands for the Task API socket, whose path changes with each allocation.
const taskAPI = "task-api"

// NewOrigin returns the origin of what such a watch reads.
func NewOrigin(connection nomadapi.Connection, selection registry.Selection) Origin {
	origin := Origin{Region: connection.Region, Namespaces: selection.Namespaces, Filter: selection.Filter}
	for _, address := range connection.Addresses {
		address = nomadapi.PublicAddress(address)
		if strings.HasPrefix(address, "unix:") && path.Base(address) == "api.sock" && path.Base(path.Dir(address)) == "secrets" {
			address = taskAPI
		}
		origin.Addresses = append(origin.Addresses, address)
	}
	return origin
}

// Same reports whether data from one origin is good for the other. One address in
// common is enough, so that servers can be added and replaced.
func (o Origin) Same(other Origin) bool {
	return o.Region == other.Region && o.Filter == other.Filter && slices.Equal(o.Namespaces, other.Namespaces) &&
		slices.ContainsFunc(o.Addresses, func(address string) bool { return slices.Contains(other.Addresses, address) })
}
