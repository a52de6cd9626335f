package rfc2136

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

// errNoDiff says that only a whole transfer will do.
var errNoDiff = errors.New("the primary cannot tell what has changed")

// Read asks for the changes since the serial last seen (IXFR, RFC 1995).
func (c *Client) Read(ctx context.Context, query publish.Query, to publish.Receiver) error {
	if query.Scope != publish.Whole && c.soa != nil {
		err := c.transfer(ctx, new(dns.Msg).SetIxfr(c.zone, c.soa.Serial, c.soa.Ns, c.soa.Mbox), &transfer{since: c.soa, to: to})
		if !errors.Is(err, errNoDiff) {
			return err
		}
	}
	return c.transfer(ctx, new(dns.Msg).SetAxfr(c.zone), &transfer{to: to})
}

func (c *Client) transfer(ctx context.Context, request *dns.Msg, t *transfer) error {
	err := c.exchange(ctx, request, t.receive)
	switch {
	case err == nil:
		c.soa = t.latest
	case t.begun:
		c.soa = nil
	}
	return err
}

// transfer reads a reply. Between two copies of the latest SOA it holds the whole zone,
// or steps that each are an SOA, what was removed, the next SOA, and what was added.
type transfer struct {
	since, latest   *dns.SOA
	to              publish.Receiver
	begun, removing bool
}

func (t *transfer) receive(reply *dns.Msg) (last bool, err error) {
	switch {
	case t.since != nil && (reply.Rcode == dns.RcodeNotImplemented || reply.Rcode == dns.RcodeFormatError):
		return false, errNoDiff
	case reply.Rcode != dns.RcodeSuccess:
		return false, fmt.Errorf("%w to transfer the zone (%s): check that it lets the key do so", publish.ErrRefused, dns.RcodeToString[reply.Rcode])
	}
	records := reply.Answer
	if t.latest == nil {
		if len(records) > 0 {
			t.latest, _ = records[0].(*dns.SOA)
		}
		if t.latest == nil {
			return false, errors.New("the primary's transfer does not start with an SOA record")
		}
		if t.since != nil && t.latest.Serial == t.since.Serial {
			return true, nil
		}
		// A zone that was restored from a backup has an earlier serial (RFC 1982).
		if t.since != nil && int32(t.latest.Serial-t.since.Serial) < 0 {
			return false, errNoDiff
		}
		records = records[1:]
	}
	for _, record := range records {
		last = t.add(record)
		if last {
			break
		}
	}
	return last, nil
}

func (t *transfer) add(record dns.RR) (last bool) {
	soa, isSOA := record.(*dns.SOA)
	if !t.begun && isSOA && soa.Serial != t.latest.Serial {
		t.to.Begin(publish.Changes)
	} else if !t.begun {
		t.to.Begin(publish.Whole)
	}
	t.begun = true
	if isSOA {
		last = !t.removing && soa.Serial == t.latest.Serial
		t.removing = !t.removing
		return last
	}
	header := record.Header()
	if header.Rrtype != dns.TypeRRSIG && header.Rrtype != dns.TypeNSEC && header.Rrtype != dns.TypeNSEC3 {
		// The data follows the name, TTL, class and type.
		columns := strings.SplitN(record.String(), "\t", 5)
		value := publish.NewValue(publish.Type(dns.Type(header.Rrtype).String()), columns[len(columns)-1])
		t.to.Receive(publish.Record{Name: dns.CanonicalName(header.Name), TTL: header.Ttl, Value: value, Removed: t.removing})
	}
	return false
}
