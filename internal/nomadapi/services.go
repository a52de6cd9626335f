package nomadapi

import (
	"cmp"
	"context"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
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
	// choose, if set, is the most registrations to return.
	choose int
}

// prepare returns the query, and a context with the deadline that "wait" is not.
func (r Read) prepare(ctx context.Context, namespace string) (context.Context, context.CancelFunc, url.Values) {
	query, timeout := url.Values{"namespace": {namespace}}, replyTimeout
	if r.Stale {
		query.Set("stale", "")
	}
	if r.choose > 0 {
		query.Set("choose", strconv.Itoa(r.choose)+"|coredns-nomad")
	}
	if r.After > 0 {
		query.Set("index", strconv.FormatUint(r.After, 10))
		query.Set("wait", r.Wait.String())
		timeout += r.Wait + r.Wait/16 // Nomad's own jitter
	}
	ctx, cancel := withDeadline(ctx, timeout)
	return ctx, cancel, query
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
	var registrations []registry.Registration
	meta, err := c.readTable(ctx, call{endpoint: "service", path: "/v1/service/" + key.Service, query: query}, func(decoder *jsontext.Decoder, body *body) error {
		return jsonstream.Each(decoder, func(row *registrationRow) error {
			if row.ServiceName != key.Service || row.Namespace != key.Namespace {
				return malformed("a registration of another service")
			}
			if row.Tags.size > maxTags {
				return tooLarge("the tags of one instance are larger than the limit of %d KiB", maxTags>>10)
			}
			registration := row.registration()
			size := c.interner.Compact(&registration)
			registrations = append(registrations, registration)
			return body.keep(size)
		})
	})
	if err != nil {
		return nil, meta, err
	}
	slices.SortFunc(registrations, func(a, b registry.Registration) int { return cmp.Compare(a.ID, b.ID) })
	return slices.Clone(registrations), meta, nil // Without the room that append left.
}

// registrationRow is the part of api.ServiceRegistration that DNS needs.
type registrationRow struct {
	ID, ServiceName, Namespace, NodeID, Datacenter, JobID, AllocID, Address string

	Tags        tagList
	Port        int
	CreateIndex uint64
}

func (row *registrationRow) registration() registry.Registration {
	return registry.Registration{
		ID: row.ID, Job: row.JobID, Alloc: row.AllocID, Node: row.NodeID, Datacenter: row.Datacenter,
		Tags: row.Tags.kept, Address: row.Address, Port: row.Port, Created: row.CreateIndex,
	}
}

const (
	// maxTag is four times the longest name, so a longer tag means nothing to DNS.
	maxTag = 1 << 10
	// maxTags is for all tags of a registration, at tagCost each besides their text.
	maxTags = 64 << 10
	tagCost = 16
)

// tagList leaves out the tags that are longer than maxTag. It is incomplete if its size is over maxTags.
type tagList struct {
	kept []string
	size int
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (l *tagList) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	return jsonstream.Each(decoder, func(tag *string) error {
		if len(*tag) > maxTag {
			return nil
		}
		l.size += tagCost + len(*tag)
		if l.size <= maxTags {
			l.kept = append(l.kept, *tag)
		}
		return nil
	})
}
