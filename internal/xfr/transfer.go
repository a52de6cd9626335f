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

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const (
	maxTransfers = 8
	// maxStall is how long a secondary may read nothing.
	maxStall        = 30 * time.Second
	maxTransferTime = 10 * time.Minute
)

// Primary is the primary server of a stanza's zones.
type Primary struct {
	*view.Options
	Live    *view.Live
	Serials *Serials
	// ListenHosts are the addresses given to bind.
	ListenHosts []string
	// Memory bounds the records that transfers still hold after they have changed.
	Memory *memory.Account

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
		held := &heldView{Primary: p, view: v}
		defer held.release()
		sendInTime(out, held.fits, func(yield func([]dns.RR) bool) {
			if !yield(p.apexRecords(zone)) {
				return
			}
			reader := &recordReader{view: v, zone: zone, ttl: p.TTL}
			for owner := range p.owners(v, zone) {
				memory.Pace()
				if zone.Contains(owner) && !yield(reader.at(owner)) {
					return
				}
			}
			yield(soa())
		})
	}()
	return out, nil
}

// sendInTime gives up on a reader that is too slow, or once mayGoOn says no. It then never gets the closing
// SOA, without which it must discard the rest (RFC 5936).
func sendInTime(out chan<- []dns.RR, mayGoOn func() bool, batches iter.Seq[[]dns.RR]) {
	deadline, timer := time.Now().Add(maxTransferTime), time.NewTimer(maxStall)
	defer timer.Stop()
	check := time.Tick(time.Second)
	for batch := range batches {
		timer.Reset(min(maxStall, time.Until(deadline)))
		for sent := false; !sent; {
			select {
			case out <- batch:
				sent = true
			case <-check:
				if !mayGoOn() {
					return
				}
			case <-timer.C:
				return
			}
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
