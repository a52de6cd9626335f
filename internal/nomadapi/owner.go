package nomadapi

import (
	"context"
	"fmt"
	"net/http"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Owner reads the namespace and the job of an allocation.
func (c *Client) Owner(ctx context.Context, alloc string) (owner registry.Owner, err error) {
	if !plainName.MatchString(alloc) {
		return owner, malformed("allocation ID %q", alloc)
	}
	ctx, cancel, query := Read{Stale: true}.prepare(ctx, AllNamespaces)
	defer cancel()
	err = c.do(ctx, call{endpoint: "allocation", path: "/v1/allocation/" + alloc, query: query, read: func(reply *http.Response, _ *agent) error {
		read, err := decode[struct{ Namespace, JobID string }](reply)
		if err == nil && read.Namespace == "" {
			return malformed("allocation %q without a namespace", alloc)
		}
		owner = registry.Owner{Namespace: read.Namespace, Job: fmt.Sprintf("%.*s", registry.MaxOwnerJob, read.JobID)}
		return err
	}})
	return owner, err
}
