package cloudflare

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

// perPage is more than any zone has, but for an enterprise's.
const perPage = 5000

// record is one as the API lists or takes it. Its name has no final dot.
type record struct {
	ID      string       `json:"id,omitzero"`
	Name    string       `json:"name,omitzero"`
	Type    publish.Type `json:"type,omitzero"`
	Content string       `json:"content,omitzero"`
	TTL     uint32       `json:"ttl,omitzero"`
	Proxied *bool        `json:"proxied,omitzero"`
	// Data has another shape for each type.
	Data jsontext.Value `json:"data,omitzero"`
}

type srvData struct {
	Priority uint16 `json:"priority"`
	Weight   uint16 `json:"weight"`
	Port     uint16 `json:"port"`
	Target   string `json:"target"`
}

func (r *record) convert() publish.Record {
	const automatic, automaticTTL = 1, 300
	var srv srvData
	if r.Type == publish.SRV && json.Unmarshal(r.Data, &srv) == nil {
		r.Content = fmt.Sprint(srv.Priority, srv.Weight, srv.Port, " ", srv.Target) // The listed content lacks the priority.
	}
	converted := publish.Record{Name: names.Fold(r.Name) + ".", TTL: r.TTL, Value: publish.NewValue(r.Type, r.Content)}
	if r.TTL == automatic {
		converted.TTL = automaticTTL
	}
	if r.Proxied != nil && *r.Proxied {
		converted.Opaque = "a proxied record"
	}
	return converted
}

// eachRecord decodes an array without keeping it.
type eachRecord struct {
	receive func(id string, r publish.Record)
	isArray bool
}

func (e *eachRecord) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if e.isArray = decoder.PeekKind() == '['; !e.isArray {
		return decoder.SkipValue()
	}
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != ']' {
		var r record
		if err = json.UnmarshalDecode(decoder, &r); err == nil {
			e.receive(r.ID, r.convert())
		}
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}

// Read implements publish.Provider.
func (c *Client) Read(ctx context.Context, query publish.Query, to publish.Receiver) error {
	if err := c.checkZone(ctx); err != nil {
		return err
	}
	return c.list(ctx, query, func(_ string, r publish.Record) { to.Receive(r) })
}

// list asks for each name or for the whole zone, whichever takes fewer requests.
func (c *Client) list(ctx context.Context, query publish.Query, receive func(string, publish.Record)) (err error) {
	if len(query.Names) >= max(c.pages, 1) {
		c.pages, err = c.listPages(ctx, url.Values{}, query.Selects, receive)
		return err
	}
	below := publish.Query{Below: query.Below}
	if query.Below != "" {
		_, err = c.listPages(ctx, url.Values{"name.endswith": {strings.TrimSuffix(query.Below, ".")}}, below.Selects, receive)
	}
	for name := range query.Names {
		if err == nil && !below.Selects(name) {
			_, err = c.listPages(ctx, url.Values{"name.exact": {strings.TrimSuffix(name, ".")}}, func(listed string) bool { return listed == name }, receive)
		}
	}
	return err
}

func (c *Client) listPages(ctx context.Context, filter url.Values, selects func(string) bool, receive func(string, publish.Record)) (pages int, err error) {
	filter.Set("per_page", fmt.Sprint(perPage))
	filter.Set("order", "name")
	total := 0
	for number := 1; number <= max(pages, 1); number++ {
		filter.Set("page", fmt.Sprint(number))
		page := reply[eachRecord]{Result: eachRecord{receive: func(id string, r publish.Record) {
			if selects(r.Name) {
				receive(id, r)
			}
		}}}
		if err := call(ctx, c, "/dns_records?"+filter.Encode(), nil, &page); err != nil {
			return pages, err
		}
		if !page.Result.isArray {
			return pages, errors.New("expected a list of records in Cloudflare's reply")
		}
		// Pages go by offset, so a deletion between two hides a record.
		if number > 1 && page.Info.Records != total {
			return pages, fmt.Errorf("%w: its size changed between two pages", publish.ErrConflict)
		}
		pages, total = page.Info.Pages, page.Info.Records
	}
	return pages, nil
}

// checkZone matters because Cloudflare appends the zone's name to one that lies outside it.
func (c *Client) checkZone(ctx context.Context) error {
	if c.zoneChecked {
		return nil
	}
	var details reply[record]
	if err := call(ctx, c, "", nil, &details); err != nil {
		return err
	}
	name := names.Fold(details.Result.Name) + "."
	if c.zoneChecked = name == c.zone; !c.zoneChecked {
		return fmt.Errorf("%w: the zone %s is %+.260q: expected the ID of %s", publish.ErrRefused, c.id, name, c.zone)
	}
	return nil
}
