// Package xfr serves secondaries: zone transfers, SOA serials and NOTIFY.
package xfr

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// A transfer keeps its view in memory, however much has changed since.
const (
	maxTransfers = 8
	// maxStall is how long a secondary may read nothing.
	maxStall        = 30 * time.Second
	maxTransferTime = 10 * time.Minute
)

// Primary is the primary server of a stanza's zones.
type Primary struct {
	*config.Config
	Live    *view.Live
	Serials *Serials
	// ListenHosts are the addresses given to bind.
	ListenHosts []string

	latest    atomic.Pointer[numberedVersion]
	transfers atomic.Int32
}

// Transfer sends a zone from one view, or only its SOA to a secondary that is not behind.
func (p *Primary) Transfer(zone *names.Zone, since uint32) (<-chan []dns.RR, error) {
	v := p.Live.Current()
	if unusable := v.Home().Unusable; unusable != nil {
		return nil, errors.New(unusable.Text)
	}
	if unknown := v.Home().NodesUnknown(); unknown != nil && p.NodeNames {
		return nil, errors.New(unknown.Text)
	}
	serial := p.Serial(v)
	soa := func() []dns.RR { return []dns.RR{reply.SOA(zone, serial, p.TTL, p.NegativeTTL)} }
	out := make(chan []dns.RR, 1)
	out <- soa()
	if since != 0 && since-serial <= math.MaxInt32 { // RFC 1982
		close(out)
		return out, nil
	}
	if p.transfers.Add(1) > maxTransfers {
		p.transfers.Add(-1)
		return nil, fmt.Errorf("%d transfers are running, which is the limit", maxTransfers)
	}
	go func() {
		defer close(out)
		defer p.transfers.Add(-1)
		sendInTime(out, func(yield func([]dns.RR) bool) {
			if !yield(p.apexRecords(zone)) {
				return
			}
			for owner := range p.owners(v, zone) {
				if zone.Contains(owner) && !yield(p.recordsAt(v, zone, owner)) {
					return
				}
			}
			yield(soa())
		})
	}()
	return out, nil
}

// sendInTime gives up on a reader that is too slow. That one then never gets the closing
// SOA, without which it must discard the rest (RFC 5936). CoreDNS sets no deadline for
// its writes, and does not let us close the connection.
func sendInTime(out chan<- []dns.RR, batches iter.Seq[[]dns.RR]) {
	deadline, timer := time.Now().Add(maxTransferTime), time.NewTimer(maxStall)
	defer timer.Stop()
	for batch := range batches {
		timer.Reset(min(maxStall, time.Until(deadline)))
		select {
		case out <- batch:
		case <-timer.C:
			return
		}
	}
}

func (p *Primary) apexRecords(zone *names.Zone) []dns.RR {
	records := []dns.RR{reply.NS(zone.Name, zone, p.TTL)}
	if zone.Contains(zone.NameServer) {
		for _, ip := range reply.ListenAddresses(p.ListenHosts) {
			records = append(records, reply.Address(zone.NameServer, ip, p.TTL))
		}
	}
	return records
}

// recordsAt asks the look-up that answers queries, so a secondary gives the same records.
// Each set is cut to what one reply can hold, since BIND refuses a whole zone for a larger one.
func (p *Primary) recordsAt(v *view.View, zone *names.Zone, owner string) []dns.RR {
	var result view.Result
	v.Find(&result, zone, owner, false)
	b := reply.Largest(owner)
	switch {
	case result.Presence != view.Present, result.CNAME != "" && owner == zone.Name:
	case result.CNAME != "":
		b.AddCNAME(result.CNAME, p.TTL)
	case result.Address.IsValid():
		b.Add(&b.Answer, reply.Address(owner, result.Address, p.TTL))
	case result.Name.Kind == names.Pointer:
		b.AddPointers(result.Pointers, p.TTL)
	case result.Set != nil:
		b.AddTargets(result.Set, zone, result.Set.TTL(p.TTL))
		if !result.Name.SRVOnly {
			return append(b.Answer, p.addressesAt(v, zone, owner)...)
		}
	}
	return b.Answer
}

func (p *Primary) addressesAt(v *view.View, zone *names.Zone, owner string) []dns.RR {
	var result view.Result
	v.Find(&result, zone, owner, true)
	v4, v6, ttl := reply.Largest(owner), reply.Largest(owner), result.Set.AddressTTL(p.TTL)
	v4.AddAddresses(result.Set.V4, ttl, 0)
	v6.AddAddresses(result.Set.V6, ttl, 0)
	return append(v4.Answer, v6.Answer...)
}
