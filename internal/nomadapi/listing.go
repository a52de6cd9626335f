package nomadapi

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"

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
	var reader listReader
	meta, err := c.readTable(ctx, call{endpoint: "list", path: "/v1/services", query: query}, func(decoder *jsontext.Decoder, body *body) error {
		reader = listReader{decoder: decoder, body: body, selection: selection, seed: c.tagSeed}
		return jsonstream.Elements(decoder, reader.namespace)
	})
	if err != nil {
		return nil, meta, err
	}
	listing := Listing{}
	for _, row := range reader.rows {
		if listing[row.namespace] != nil {
			return nil, meta, meta.Reject(Malformed, "a namespace is listed twice")
		}
		if row.hasAny {
			listing[row.namespace] = row.services
		}
		if row.cut {
			meta.Cut = append(meta.Cut, row.namespace)
		}
	}
	return listing, meta, nil
}

type listReader struct {
	decoder   *jsontext.Decoder
	body      *body
	selection registry.Selection
	seed      maphash.Seed
	rows      []*listRow
}

type listRow struct {
	namespace   string
	services    map[string]uint64
	hasAny, cut bool
}

func (r *listReader) namespace() error {
	row := &listRow{services: map[string]uint64{}}
	r.rows = append(r.rows, row)
	err := jsonstream.Members(r.decoder, func(member string) error {
		switch member {
		case "Namespace":
			return json.UnmarshalDecode(r.decoder, &row.namespace)
		case "Services":
			return jsonstream.Elements(r.decoder, func() error {
				row.hasAny = true
				if row.cut || row.namespace != "" && !r.selection.Includes(row.namespace) {
					return r.decoder.SkipValue()
				}
				return r.service(row.services)
			})
		}
		return r.decoder.SkipValue()
	})
	switch {
	case err != nil:
		return err
	case row.namespace == "":
		return malformed("services without a namespace")
	}
	return r.keep(nameCost + len(row.namespace))
}

// keep makes room at the cost of the namespace with the most names, so that it cannot fail the others' list.
func (r *listReader) keep(bytes int) error {
	if r.body.kept+bytes > r.body.maxKept {
		largest := slices.MaxFunc(r.rows, func(a, b *listRow) int { return cmp.Compare(len(a.services), len(b.services)) })
		half := make(map[string]uint64, len(largest.services)/2)
		for name, tags := range largest.services {
			if len(half) < len(largest.services)/2 {
				half[name] = tags
			} else {
				bytes -= nameCost + len(name)
			}
		}
		largest.services, largest.cut = half, true
	}
	return r.body.keep(bytes)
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
	return r.keep(nameCost + len(name))
}

// shortName turns an overlong name into one that is not Fetchable.
func shortName(service string) string {
	if len(service) > maxServiceName {
		return service[:maxServiceName] + "..."
	}
	return service
}
