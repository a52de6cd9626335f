package nomadapi

import (
	"cmp"
	"context"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// AllNamespaces stands for every namespace that the token can read.
const AllNamespaces = "*"

// replyTimeout is longer than the 5 s for which a server without a leader holds a
// request, so that Nomad gets to name that trouble.
const replyTimeout = 6500 * time.Millisecond

// Read says how fresh a reply must be.
type Read struct {
	// Stale lets any server answer. Otherwise the leader does.
	Stale bool
	// After and Wait make a blocking query: it returns when the index passes
	// After, or once Wait is over.
	After uint64
	Wait  time.Duration
}

// prepare returns the query, and a context with the deadline that "wait" is not.
func (r Read) prepare(ctx context.Context, namespace string) (context.Context, context.CancelFunc, url.Values) {
	query, timeout := url.Values{"namespace": {namespace}}, replyTimeout
	if r.Stale {
		query.Set("stale", "")
	}
	if r.After > 0 {
		query.Set("index", strconv.FormatUint(r.After, 10))
		query.Set("wait", r.Wait.String())
		timeout += r.Wait + r.Wait/16 // Nomad's own jitter
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, cancel, query
}

// Listing maps each service to the union of its tags, in a form that can be compared.
type Listing map[registry.Key]string

// List returns the services of a namespace, or of AllNamespaces.
func (c *Client) List(ctx context.Context, namespace string, read Read) (Listing, Meta, error) {
	ctx, cancel, query := read.prepare(ctx, namespace)
	defer cancel()
	return readTable(ctx, c, call{endpoint: "list", path: "/v1/services", query: query}, newListing)
}

func newListing(rows []api.ServiceRegistrationListStub) (Listing, error) {
	listing := Listing{}
	for _, row := range rows {
		if row.Namespace == "" {
			return nil, malformed("services without a namespace")
		}
		for _, service := range row.Services {
			if service == nil {
				return nil, malformed("null in place of a service")
			}
			slices.Sort(service.Tags)
			listing[registry.Key{Namespace: row.Namespace, Service: service.ServiceName}] = strings.Join(service.Tags, "\x00")
		}
	}
	return listing, nil
}

var plainName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// Fetchable reports whether Get can be trusted with the name. Nomad registers any
// text as a name, but cannot route "a/b" or "..", however they are escaped.
func Fetchable(service string) bool { return plainName.MatchString(service) }

// Get returns those registrations of a service that pass the filter, sorted by ID.
func (c *Client) Get(ctx context.Context, key registry.Key, filter string, read Read) ([]registry.Registration, Meta, error) {
	ctx, cancel, query := read.prepare(ctx, key.Namespace)
	defer cancel()
	if filter != "" {
		query.Set("filter", filter)
	}
	return readTable(ctx, c, call{endpoint: "service", path: "/v1/service/" + key.Service, query: query},
		func(rows []api.ServiceRegistration) ([]registry.Registration, error) { return shrink(key, rows) })
}

// shrink keeps what DNS needs, and one copy of the text that instances share.
func shrink(key registry.Key, rows []api.ServiceRegistration) ([]registry.Registration, error) {
	registrations := make([]registry.Registration, len(rows))
	var previous registry.Registration
	for i := range rows {
		row := &rows[i]
		if row.ServiceName != key.Service || row.Namespace != key.Namespace {
			return nil, malformed("a registration of %q in %q", row.ServiceName, row.Namespace)
		}
		tags := slices.Clip(row.Tags)
		if slices.Equal(tags, previous.Tags) {
			tags = previous.Tags
		}
		previous = registry.Registration{
			ID:         row.ID,
			Job:        reuse(row.JobID, previous.Job),
			Alloc:      reuse(row.AllocID, row.ID),
			Node:       row.NodeID,
			Datacenter: reuse(row.Datacenter, previous.Datacenter),
			Tags:       tags,
			Address:    row.Address,
			Port:       row.Port,
			Created:    row.CreateIndex,
		}
		registrations[i] = previous
	}
	slices.SortFunc(registrations, func(a, b registry.Registration) int { return cmp.Compare(a.ID, b.ID) })
	return registrations, nil
}

// reuse returns text, in the memory of held if it occurs there.
func reuse(text, held string) string {
	if at := strings.Index(held, text); at >= 0 {
		return held[at : at+len(text)]
	}
	return text
}
