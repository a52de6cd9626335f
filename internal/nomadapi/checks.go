package nomadapi

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Checks returns the check results of an allocation. The agent forwards the request
// to the allocation's node, so a failure says little about the agent.
func (c *Client) Checks(ctx context.Context, namespace, alloc string) ([]registry.Check, error) {
	if !plainName.MatchString(alloc) {
		return nil, malformed("allocation ID %q", alloc)
	}
	ctx, cancel, query := Read{Stale: true}.prepare(ctx, namespace)
	defer cancel()
	var results api.AllocCheckStatuses
	err := c.do(ctx, call{endpoint: "checks", path: "/v1/client/allocation/" + alloc + "/checks", query: query, read: func(reply *http.Response, _ *agent) (err error) {
		results, err = decode[api.AllocCheckStatuses](reply)
		return err
	}})
	if err != nil {
		return nil, explainChecksError(err)
	}
	checks := make([]registry.Check, 0, len(results))
	for _, r := range results {
		checks = append(checks, registry.Check{
			ID: r.ID, Name: r.Check, Service: r.Service, Group: r.Group, Task: r.Task, Status: r.Status, Timestamp: r.Timestamp,
		})
	}
	slices.SortFunc(checks, func(a, b registry.Check) int { return cmp.Compare(a.ID, b.ID) })
	return checks, nil
}

// explainChecksError tells a missing allocation from a node that is out of reach
// ("No path to node"). Both are a 404.
func explainChecksError(err error) error {
	switch fault := FaultOf(err); {
	case fault == Denied:
		return fmt.Errorf("%w: the token needs read-job in the namespace", err)
	case fault == NotFound && (strings.Contains(err.Error(), "Unknown allocation") || strings.Contains(err.Error(), "Unknown node")):
		return fmt.Errorf("%w: %w", registry.ErrUnknownAllocation, err)
	case fault == NotFound && strings.Contains(err.Error(), "No path to node"):
		return &registry.NoAnswerError{Err: err, NoPath: true}
	case fault == NotFound, fault == TooLarge, fault == Malformed:
		return err
	default:
		return &registry.NoAnswerError{Err: err}
	}
}

// AllocationEnded reports whether the leader has no such allocation, or knows that
// it no longer runs. It asks for a list, since a read of the allocation itself is
// a 404 also for a token that may not see it.
func (c *Client) AllocationEnded(ctx context.Context, namespace, alloc string) (bool, error) {
	type stub struct{ ID, ClientStatus string }
	ctx, cancel, query := Read{}.prepare(ctx, namespace)
	defer cancel()
	query.Set("prefix", alloc)
	query.Set("task_states", "false")
	terminal, running := []string{api.AllocClientStatusComplete, api.AllocClientStatusFailed, api.AllocClientStatusLost}, false
	_, err := c.readTable(ctx, call{endpoint: "allocation", path: "/v1/allocations", query: query}, func(decoder *jsontext.Decoder, _ *body) error {
		return jsonstream.Each(decoder, func(row *stub) error {
			running = running || row.ID == alloc && !slices.Contains(terminal, row.ClientStatus)
			return nil
		})
	})
	return err == nil && !running, err
}
