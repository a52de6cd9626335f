package nomadapi

import (
	"context"
	"hash/maphash"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	// maxServiceName is four times what a DNS label holds.
	maxServiceName = 255
	// nameCost is about what a name takes in a listing, besides its text.
	nameCost = 48
)

// Listing holds the services of each namespace that has any, with a hash of each
// one's tags. Hashes from one Client can be compared.
type Listing map[string]map[string]uint64

// Has reports whether the service is listed.
func (l Listing) Has(key registry.Key) bool {
	_, listed := l[key.Namespace][key.Service]
	return listed
}

// List returns the services of a namespace, or of AllNamespaces. A namespace that is
// not selected comes without its services, so that it takes no memory.
func (c *Client) List(ctx context.Context, namespace string, selection registry.Selection, read Read) (Listing, Meta, error) {
	ctx, cancel, query := read.prepare(ctx, namespace)
	defer cancel()
	listing := Listing{}
	meta, err := c.readTable(ctx, call{endpoint: "list", path: "/v1/services", query: query}, func(decoder *jsontext.Decoder, body *body) error {
		reader := listReader{decoder: decoder, body: body, selection: selection, seed: c.tagSeed}
		return jsonstream.Elements(decoder, func() error { return reader.namespace(listing) })
	})
	if err != nil {
		return nil, meta, err
	}
	return listing, meta, nil
}

type listReader struct {
	decoder   *jsontext.Decoder
	body      *body
	selection registry.Selection
	seed      maphash.Seed
}

func (r *listReader) namespace(listing Listing) error {
	var (
		namespace string
		services  = map[string]uint64{}
		hasAny    bool
	)
	err := jsonstream.Members(r.decoder, func(member string) error {
		switch member {
		case "Namespace":
			return json.UnmarshalDecode(r.decoder, &namespace)
		case "Services":
			return jsonstream.Elements(r.decoder, func() error {
				hasAny = true
				if namespace != "" && !r.selection.Includes(namespace) {
					return r.decoder.SkipValue()
				}
				return r.service(services)
			})
		}
		return r.decoder.SkipValue()
	})
	switch {
	case err != nil:
		return err
	case namespace == "":
		return malformed("services without a namespace")
	case listing[namespace] != nil:
		return malformed("a namespace is listed twice")
	case hasAny:
		listing[namespace] = services
	}
	return r.body.keep(nameCost + len(namespace))
}

func (r *listReader) service(services map[string]uint64) error {
	if r.decoder.PeekKind() == jsontext.Null.Kind() {
		return malformed("null in place of a service")
	}
	var (
		name string
		tags uint64
	)
	err := jsonstream.Members(r.decoder, func(member string) error {
		switch member {
		case "ServiceName":
			token, err := r.decoder.ReadToken()
			if err == nil {
				name = shortName(token.String())
			}
			return err
		case "Tags":
			return jsonstream.Elements(r.decoder, func() error {
				tag, err := r.decoder.ReadToken()
				if err != nil {
					return err
				}
				if tag.Kind() != '"' {
					return malformed("a tag is not a string")
				}
				tags += maphash.String(r.seed, tag.String()) // A sum, since the order is random.
				return nil
			})
		}
		return r.decoder.SkipValue()
	})
	if err != nil {
		return err
	}
	services[name] = tags
	return r.body.keep(nameCost + len(name))
}

// shortName turns an overlong name into one that is not Fetchable.
func shortName(service string) string {
	if len(service) > maxServiceName {
		return service[:maxServiceName] + "..."
	}
	return service
}
