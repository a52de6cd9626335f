package xfr

import (
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// recordReader gives the records of one transfer. It makes little garbage, since near
// GOMEMLIMIT every few MiB of that cost a collection of the whole heap.
type recordReader struct {
	view    *view.View
	zone    *names.Zone
	ttl     uint32
	scratch dns.Msg
	// lastSet is that of lastSelector, whose several names come in a row.
	lastSelector names.Selector
	lastSet      *catalog.Set
}

func (r *recordReader) find(result *view.Result, owner string) {
	name := r.zone.Parse(owner)
	if name.Kind == names.Instances && name.Selector == r.lastSelector && r.lastSet != nil {
		result.Name, result.Set = name, r.lastSet
		return
	}
	r.view.Find(result, r.zone, owner, false)
	if name.Kind == names.Instances {
		r.lastSelector, r.lastSet = name.Selector, result.Set
	}
}

// at asks the look-up that answers queries, so a secondary gives the same records.
// Each set is cut to what one reply can hold, since BIND refuses a whole zone for a larger one.
func (r *recordReader) at(owner string) []dns.RR {
	var result view.Result
	r.find(&result, owner)
	b := reply.ForTransfer(&r.scratch, owner)
	switch {
	case result.Presence != view.Present, result.CNAME != "" && owner == r.zone.Name:
	case result.CNAME != "":
		b.AddCNAME(result.CNAME, r.ttl)
	case result.Address.IsValid():
		b.Add(&b.Answer, reply.Address(owner, result.Address, r.ttl))
	case result.Name.Kind == names.Pointer:
		b.AddPointers(result.Pointers, r.ttl)
	case result.Set != nil:
		b.AddTargets(result.Set, r.zone, result.Set.TTL(r.ttl))
		if !result.Name.SRVOnly {
			return r.appendAddresses(b.Answer, &result, owner)
		}
	}
	return b.Answer
}

func (r *recordReader) appendAddresses(records []dns.RR, result *view.Result, owner string) []dns.RR {
	// Only aliases add addresses to the set, so no other name is looked up twice.
	if result.Set.Aliased {
		*result = view.Result{}
		r.view.Find(result, r.zone, owner, true)
	}
	ttl := result.Set.AddressTTL(r.ttl)
	b := reply.ForTransfer(&r.scratch, owner)
	b.AddAddresses(result.Set.V4(), ttl, 0)
	records = append(records, b.Answer...)
	b = reply.ForTransfer(&r.scratch, owner)
	b.AddAddresses(result.Set.V6(), ttl, 0)
	return append(records, b.Answer...)
}
