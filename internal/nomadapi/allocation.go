package nomadapi

import (
	"context"
	"fmt"
	"net/http"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Owner reads the namespace and the job of an allocation.
func (c *Client) Owner(ctx context.Context, alloc string) (owner registry.Owner, err error) {
	err = c.readAllocation(ctx, alloc, Read{Stale: true}, func(reply *http.Response, _ *agent) error {
		read, err := decode[struct{ Namespace, JobID string }](reply)
		if err == nil && read.Namespace == "" {
			return malformed("allocation %q without a namespace", alloc)
		}
		owner = registry.Owner{Namespace: read.Namespace, Job: fmt.Sprintf("%.*s", registry.MaxOwnerJob, read.JobID)}
		return err
	})
	return owner, err
}

// EndsForGood reports whether Nomad has stopped an allocation and placed none to follow it. An update does both in one step.
func (c *Client) EndsForGood(ctx context.Context, alloc string) (ends bool, err error) {
	err = c.readAllocation(ctx, alloc, Read{}, func(reply *http.Response, _ *agent) error {
		read, err := decode[struct{ DesiredStatus, NextAllocation string }](reply)
		ends = err == nil && (read.DesiredStatus == "stop" || read.DesiredStatus == "evict") && read.NextAllocation == ""
		return err
	})
	return ends, err
}

func (c *Client) readAllocation(ctx context.Context, alloc string, how Read, read func(*http.Response, *agent) error) error {
	if !plainName.MatchString(alloc) {
		return malformed("allocation ID %q", alloc)
	}
	ctx, cancel, query := how.prepare(ctx, AllNamespaces)
	defer cancel()
	return c.do(ctx, call{endpoint: "allocation", path: "/v1/allocation/" + alloc, query: query, read: read})
}
