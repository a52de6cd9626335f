package rfc2136

import (
	"context"
	"fmt"
	"slices"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

// Write sends one UPDATE, with the conditions as its prerequisites.
func (c *Client) Write(ctx context.Context, update publish.Update) error {
	request := new(dns.Msg).SetUpdate(c.zone)
	request.Compress = true
	for _, set := range update.Conditions {
		if err := addCondition(request, set); err != nil {
			return err
		}
	}
	for _, change := range update.Changes {
		if err := addChange(request, change); err != nil {
			return err
		}
	}
	return c.exchange(ctx, request, func(reply *dns.Msg) (bool, error) { return true, updateError(reply.Rcode) })
}

func addCondition(request *dns.Msg, set publish.RRset) error {
	if len(set.Data) == 0 {
		request.RRsetNotUsed([]dns.RR{&dns.ANY{Hdr: dns.RR_Header{Name: set.Name, Rrtype: dns.StringToType[string(set.Type)]}}})
		return nil
	}
	records, err := parseRecords(set, nil)
	request.Used(records)
	return err
}

// addChange removes first, so that a set at the server's limit has room for what is added.
func addChange(request *dns.Msg, change publish.Change) error {
	var unchanged []string
	if change.Old.TTL == change.New.TTL {
		unchanged = slices.DeleteFunc(slices.Clone(change.Old.Data), func(data string) bool { return !slices.Contains(change.New.Data, data) })
	}
	removed, err := parseRecords(change.Old, unchanged)
	if err != nil {
		return err
	}
	added, err := parseRecords(change.New, unchanged)
	request.Remove(removed)
	request.Insert(added)
	return err
}

func parseRecords(set publish.RRset, except []string) ([]dns.RR, error) {
	var records []dns.RR
	for _, data := range set.Data {
		if slices.Contains(except, data) {
			continue
		}
		record, err := dns.NewRR(fmt.Sprintf(". %d IN %s %s", set.TTL, set.Type, data))
		if err != nil {
			return nil, fmt.Errorf("%w: %w", publish.ErrRefused, err)
		}
		record.Header().Name = set.Name
		records = append(records, record)
	}
	return records, nil
}

func updateError(rcode int) error {
	switch rcode {
	case dns.RcodeSuccess:
		return nil
	case dns.RcodeYXDomain, dns.RcodeYXRrset, dns.RcodeNXRrset, dns.RcodeNameError:
		return publish.ErrConflict
	case dns.RcodeServerFailure:
		return fmt.Errorf("%w the update (SERVFAIL): its log says why, and BIND answers so past 100 records in a set", publish.ErrRefused)
	}
	return fmt.Errorf("%w the update (%s): check its update policy for this key and name", publish.ErrRefused, dns.RcodeToString[rcode])
}
