package nomadapi

import (
	"cmp"
	"context"
	"net/http"
	"slices"
)

// ProbeName names a namespace, job or service that is asked for only to see how
// Nomad treats the request. Nothing depends on whether it exists.
const ProbeName = "coredns-nomad-probe"

// Namespaces returns the namespaces that the token knows of, oldest first.
func (c *Client) Namespaces(ctx context.Context, read Read) ([]string, error) {
	ctx, cancel, query := read.prepare(ctx, AllNamespaces)
	defer cancel()
	type row struct {
		Name        string
		CreateIndex uint64
	}
	var rows []row
	err := c.do(ctx, call{endpoint: "namespaces", path: "/v1/namespaces", query: query, read: func(reply *http.Response, _ *agent) (err error) {
		rows, err = decode[[]row](reply)
		return err
	}})
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	names := make([]string, len(rows))
	for i := range rows {
		names[i] = rows[i].Name
	}
	return names, err
}

// HasReadJob reports whether the token has read-job in a namespace, which is what
// makes the namespace show in a list of AllNamespaces. Listing it by name would not
// tell, since any workload identity may do that.
func (c *Client) HasReadJob(ctx context.Context, namespace string, read Read) (bool, error) {
	ctx, cancel, query := read.prepare(ctx, namespace)
	defer cancel()
	ignore := func(*http.Response, *agent) error { return nil }
	err := c.do(ctx, call{endpoint: "probe", path: "/v1/job/" + ProbeName + "/services", query: query, read: ignore})
	if fault := FaultOf(err); fault == "" || fault == NotFound || fault == Denied {
		return fault != Denied, nil
	}
	return false, err
}
