package capture

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"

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
	config, own := dnsserver.GetConfig(c), OwnAddresses()
	config.FilterFuncs = append(config.FilterFuncs, func(_ context.Context, query *request.Request) bool {
		if client := reply.Client(query.W); !client.IsLoopback() && !slices.Contains(own, client) {
			return false
		}
		server := netip.AddrPortFrom(reply.OwnAddress(query.W), endpoint(query.W.LocalAddr()).Port())
		return addressee(query.W.RemoteAddr(), server) == resolver
	})
	return nil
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
