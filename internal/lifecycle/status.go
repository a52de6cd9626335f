package lifecycle

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/metrics"
	"github.com/corednsnomad/coredns-nomad/internal/missing"
	"github.com/corednsnomad/coredns-nomad/internal/status"
)

func init() { prometheus.MustRegister(metrics.Collector(newestReport)) }

// newestReport reads the newest generation's parts, so what a reload removes leaves no series behind.
func newestReport() *status.Report {
	var sources []*status.Source
	if g := process.newest.Load(); g != nil && !g.stopped.Load() {
		for _, b := range g.blocks {
			sources = append(sources, &b.Status)
		}
	}
	return status.Full(sources...)
}

// buildStatus comes last, when the parts that it tells of are there.
func buildStatus(g *Generation) error {
	for _, b := range g.blocks {
		b.Status.Options, b.Status.Live = &b.Options, b.Live
		b.Status.Node, b.Status.ShortNames, b.Status.HostNamespace = b.LocalNode.ID, b.ShortNames, b.HostNamespace
		b.Status.Hosts = b.hosts()
		for _, c := range b.clusters {
			parts := status.ClusterParts{Hostnames: c.hostnames, History: c.history, Missing: c.missing, Peers: c.group}
			if c.health != nil {
				parts.Health = c.health
			}
			b.Status.Clusters = append(b.Status.Clusters, parts)
		}
	}
	return nil
}

// buildStatusParts makes them parts of the cluster, so that blocks which share that log each change, and read each job, once.
func (c *cluster) buildStatusParts(predecessor *cluster) {
	c.history = status.NewHistory(c.memory[memory.StatusPage])
	c.missing = missing.New(missing.Options{Nomad: c.client, Selection: c.spec.Selection, Store: c.store, Memory: c.memory[memory.StatusPage]})
	if predecessor != nil {
		c.history.Inherit(predecessor.history)
		c.missing.Adopt(predecessor.missing.List())
	}
	c.add(func(ctx context.Context) { c.history.Record(ctx, c.store, c.log) })
}

// hostsPlugin is what CoreDNS's hosts plugin has, without making every build link it.
type hostsPlugin interface {
	LookupStaticHostV4(name string) []net.IP
	LookupStaticHostV6(name string) []net.IP
}

// hosts returns the look-up in the hosts plugins that take a name before this block gets it.
func (b *Block) hosts() func(name string) []netip.Addr {
	withHosts := slices.DeleteFunc(b.Siblings(), func(other *dnsserver.Config) bool {
		_, has := other.Handler("hosts").(hostsPlugin)
		return !has || !SameListener(other, b.Server)
	})
	return func(name string) (addresses []netip.Addr) {
		for _, other := range withHosts {
			if !dns.IsSubDomain(other.Zone, name) || dns.IsSubDomain(b.Server.Zone, name) && len(other.Zone) < len(b.Server.Zone) {
				continue
			}
			hosts := other.Handler("hosts").(hostsPlugin)
			for _, ip := range slices.Concat(hosts.LookupStaticHostV4(name), hosts.LookupStaticHostV6(name)) {
				if address, _ := netip.AddrFromSlice(ip); !slices.Contains(addresses, address.Unmap()) {
					addresses = append(addresses, address.Unmap())
				}
			}
		}
		return addresses
	}
}

// SameListener reports whether two server blocks get the queries of one address and port.
func SameListener(a, b *dnsserver.Config) bool {
	return a.Port == b.Port && slices.ContainsFunc(a.ListenHosts, func(host string) bool { return slices.Contains(b.ListenHosts, host) })
}
