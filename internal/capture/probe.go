package capture

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/reply"
)

// probeName has the resolvers that a server captures as its addresses. No other server has it (RFC 6761).
const probeName = "_capture.coredns-nomad.invalid."

// probe asks a server which resolvers it captures.
func probe(ctx context.Context, server netip.AddrPort, timeout time.Duration) (resolvers []netip.Addr, err error) {
	client := dns.Client{Timeout: timeout}
	answer, _, err := client.ExchangeContext(ctx, new(dns.Msg).SetQuestion(probeName, dns.TypeA), server.String())
	if err != nil {
		return nil, err
	}
	for _, record := range answer.Answer {
		if ip, err := netip.ParseAddr(dns.Field(record, 1)); err == nil {
			resolvers = append(resolvers, ip)
		}
	}
	if len(resolvers) == 0 {
		return nil, errors.New("another server block gets the root zone's names")
	}
	return resolvers, nil
}

// Responder answers the probes of this server and its peers. It goes before all other
// plugins, so that probes are neither logged, counted, cached nor shuffled.
type Responder struct {
	Resolvers []netip.Addr
	// Allow is empty for all.
	Allow []netip.Prefix
	Next  plugin.Handler
}

// Name implements plugin.Handler.
func (*Responder) Name() string { return "nomad_capture" }

// ServeDNS implements plugin.Handler.
func (r *Responder) ServeDNS(ctx context.Context, w dns.ResponseWriter, query *dns.Msg) (int, error) {
	if query.Question[0].Name != probeName || !r.allows(w) {
		return r.Next.ServeDNS(ctx, w, query)
	}
	if client := reply.Client(w); client != reply.OwnAddress(w) {
		probers.add(client)
	}
	answer := new(dns.Msg).SetReply(query)
	for _, ip := range r.Resolvers {
		answer.Answer = append(answer.Answer, reply.Address(probeName, ip, 0))
	}
	return dns.RcodeSuccess, w.WriteMsg(answer)
}

func (r *Responder) allows(w dns.ResponseWriter) bool {
	client := reply.Client(w)
	return len(r.Allow) == 0 || client == reply.OwnAddress(w) ||
		slices.ContainsFunc(r.Allow, func(network netip.Prefix) bool { return network.Contains(client) })
}

// probers outlive a reload.
var probers recentProbers

// recentProbers has the last peers that have probed this server.
type recentProbers struct {
	sync.Mutex
	all  [256]prober
	next uint8
}

type prober struct {
	ip   netip.Addr
	when time.Time
}

func (r *recentProbers) add(ip netip.Addr) {
	r.Lock()
	defer r.Unlock()
	r.all[r.next] = prober{ip, time.Now()}
	r.next++
}

// StandsInFor reports whether a node may have handed its queries over to this server. Those
// come from the address of its last probe, which need not be one that Nomad knows.
func StandsInFor(ip netip.Addr) bool {
	probers.Lock()
	defer probers.Unlock()
	return slices.ContainsFunc(probers.all[:], func(p prober) bool { return p.ip == ip && time.Since(p.when) < 2*leaseTime })
}
