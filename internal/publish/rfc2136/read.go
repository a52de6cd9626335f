package rfc2136

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

// maxRecords limits the memory that a transfer can take.
const maxRecords = 1_000_000

// errNoDiff says that only a whole transfer will do.
var errNoDiff = errors.New("the primary cannot tell what has changed")

// Read asks for the changes since the serial last seen (IXFR, RFC 1995).
func (c *Client) Read(ctx context.Context, whole bool) (publish.Diff, error) {
	if !whole && c.soa != nil {
		diff, err := c.transfer(ctx, new(dns.Msg).SetIxfr(c.zone, c.soa.Serial, c.soa.Ns, c.soa.Mbox), c.soa)
		if !errors.Is(err, errNoDiff) {
			return diff, err
		}
	}
	return c.transfer(ctx, new(dns.Msg).SetAxfr(c.zone), nil)
}

func (c *Client) transfer(ctx context.Context, request *dns.Msg, since *dns.SOA) (publish.Diff, error) {
	t := transfer{since: since}
	if err := c.exchange(ctx, request, t.receive); err != nil {
		return publish.Diff{}, err
	}
	c.soa = t.latest
	return t.diff, nil
}

// transfer reads a reply. Between two copies of the latest SOA it holds the whole zone,
// or steps that each are an SOA, what was removed, the next SOA, and what was added.
type transfer struct {
	since, latest *dns.SOA
	diff          publish.Diff
	// count leaves out the first SOA.
	count    int
	removing bool
}

func (t *transfer) receive(reply *dns.Msg) (last bool, err error) {
	switch {
	case t.since != nil && (reply.Rcode == dns.RcodeNotImplemented || reply.Rcode == dns.RcodeFormatError):
		return false, errNoDiff
	case reply.Rcode != dns.RcodeSuccess:
		return false, fmt.Errorf("%w to transfer the zone (%s): check that it lets the key do so", publish.ErrRefused, dns.RcodeToString[reply.Rcode])
	case t.count > maxRecords:
		return false, fmt.Errorf("the zone has more than %d records", maxRecords)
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
	if t.count == 0 {
		t.diff.Whole = !isSOA || soa.Serial == t.latest.Serial
	}
	t.count++
	if isSOA {
		last = !t.removing && soa.Serial == t.latest.Serial
		t.removing = !t.removing
		return last
	}
	header := record.Header()
	if header.Rrtype != dns.TypeRRSIG && header.Rrtype != dns.TypeNSEC && header.Rrtype != dns.TypeNSEC3 {
		// The data follows the name, TTL, class and type.
		columns := strings.SplitN(record.String(), "\t", 5)
		value := publish.Value{Type: publish.Type(dns.Type(header.Rrtype).String()), Data: columns[len(columns)-1]}
		t.diff.Records = append(t.diff.Records, publish.Record{Name: dns.CanonicalName(header.Name), TTL: header.Ttl, Value: value, Removed: t.removing})
	}
	return false
}
