package capture

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/reply"
)

// SentToDirective takes a resolver. Its server block gets only the captured queries that the node itself has sent there.
const SentToDirective = "nomad_sent_to"

// Register makes the directive known.
func Register() {
	plugin.Register(SentToDirective, setupSentTo)
	dnsserver.Directives = slices.Insert(slices.Clone(dnsserver.Directives), 0, SentToDirective)
}

func setupSentTo(c *caddy.Controller) error {
	var argument string
	c.Next()
	c.Args(&argument)
	resolver, err := netip.ParseAddr(argument)
	if err != nil || c.Next() {
		return plugin.Error(SentToDirective, c.Err("expected it once, with the IP address of a resolver"))
	}
	nodeAddresses.Store(new(OwnAddresses()))
	config := dnsserver.GetConfig(c)
	config.FilterFuncs = append(config.FilterFuncs, func(_ context.Context, query *request.Request) bool { return sentTo(query) == resolver })
	return nil
}

var (
	// nodeAddresses is nil until a block has the directive. Each renewal of the lease then reads them anew.
	nodeAddresses atomic.Pointer[[]netip.Addr]
	// lastSent spares the kernel a request for each block that a query passes.
	lastSent atomic.Pointer[sentQuery]
)

type sentQuery struct {
	message  *dns.Msg
	resolver netip.Addr
}

// sentTo is the addressee of a query from the node itself.
func sentTo(query *request.Request) netip.Addr {
	client, server := reply.Client(query.W), reply.OwnAddress(query.W)
	// Capture leads to no loopback address.
	if server.IsLoopback() || !client.IsLoopback() && !slices.Contains(*nodeAddresses.Load(), client) {
		return netip.Addr{}
	}
	sent := lastSent.Load()
	if sent == nil || sent.message != query.Req {
		sent = &sentQuery{query.Req, addressee(query.W.RemoteAddr(), netip.AddrPortFrom(server, endpoint(query.W.LocalAddr()).Port()))}
		lastSent.Store(sent)
	}
	return sent.resolver
}

// addressee returns the resolver that a client meant to ask. It is not valid if the client asked the server itself.
func addressee(client net.Addr, server netip.AddrPort) netip.Addr {
	if _, isTCP := client.(*net.TCPAddr); isTCP {
		return capturedDestination(syscall.IPPROTO_TCP, endpoint(client), server)
	}
	return capturedDestination(syscall.IPPROTO_UDP, endpoint(client), server)
}

func endpoint(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String())
	return parsed
}
