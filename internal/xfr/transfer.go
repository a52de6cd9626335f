// Package xfr serves secondaries: zone transfers, SOA serials and NOTIFY.
package xfr

import (
	"errors"
	"iter"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// Primary is the primary server of a stanza's zones.
type Primary struct {
	*config.Config
	Live    *view.Live
	Serials *Serials
	// ListenHosts are the addresses given to bind.
	ListenHosts []string

	latest atomic.Pointer[numberedVersion]
}

// Transfer sends a zone from one view, or only its SOA to a secondary that is not behind.
func (p *Primary) Transfer(zone *names.Zone, since uint32) (<-chan []dns.RR, error) {
	v := p.Live.Current()
	if unusable := v.Home().Unusable; unusable != nil {
		return nil, errors.New(unusable.Text)
	}
	serial := p.Serial(v)
	out := make(chan []dns.RR)
	go func() {
		defer close(out)
		out <- []dns.RR{reply.SOA(zone, serial, p.TTL, p.NegativeTTL)}
		if since != 0 && since-serial <= math.MaxInt32 { // RFC 1982
			return
		}
		out <- p.apexRecords(zone)
		sent := map[string]bool{}
		for owner := range p.owners(v, zone) {
			if zone.Contains(owner) && !sent[owner] {
				sent[owner] = true
				out <- p.recordsAt(v, zone, owner)
			}
		}
		out <- []dns.RR{reply.SOA(zone, serial, p.TTL, p.NegativeTTL)}
	}()
	return out, nil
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
	case result.Presence != view.Present:
	case result.CNAME != "":
		b.AddCNAME(result.CNAME, p.TTL)
	case result.Name.Kind == names.Endpoint:
		b.Add(&b.Answer, reply.Address(owner, result.Name.Endpoint.Addr(), p.TTL))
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

// owners returns the names that a transfer may hold, some more than once.
func (p *Primary) owners(v *view.View, zone *names.Zone) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, cluster := range v.Clusters {
			for endpoint := range cluster.Endpoints(p.TTL) {
				if name := zone.NameOf(endpoint); name != "" && !yield(name) {
					return
				}
			}
		}
		if zone.Style == names.Reverse {
			return
		}
		for selector := range p.serviceSelectors(v) {
			for name := range zone.Spell(selector) {
				if !yield(name) {
					return
				}
			}
		}
	}
}

// serviceSelectors returns each service with each of its tags, in each <where>.
func (p *Primary) serviceSelectors(v *view.View) map[names.Selector]bool {
	// A secondary would take "*" for a wildcard, and "home" alone would only repeat the zone.
	wheres := slices.DeleteFunc(slices.Collect(maps.Keys(p.Localities)), func(where string) bool {
		return where == names.Everywhere || where == config.Home && len(v.Clusters) == 1 && p.Localities[""] == p.Localities[where]
	})
	selectors := map[names.Selector]bool{}
	for cluster := range v.Clusters {
		for key, instance := range v.List(cluster, names.Selector{}).Instances {
			places := slices.Clip(wheres)
			if cluster == config.HomeIndex && names.IsLabel(instance.Datacenter()) {
				places = append(places, instance.Datacenter())
			}
			for _, where := range places {
				for _, tag := range append([]string{""}, instance.Tags()...) {
					selectors[names.Selector{Namespace: key.Namespace, Service: key.Service, Tag: tag, Where: where}] = true
				}
			}
		}
	}
	return selectors
}
