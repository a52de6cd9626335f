package jobconfig

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coredns/caddy/caddyfile"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
	"github.com/corednsnomad/coredns-nomad/internal/virtual"
)

// thisNode remembers what costs more than reading a file, since the Corefile is built every few seconds.
type thisNode struct {
	// behindStub is where systemd-resolved lists the resolvers that it asks.
	resolvConf, behindStub string

	runsJob                    map[netip.AddrPort]bool
	virtualCheck, captureCheck *error
}

func newNode() *thisNode {
	return &thisNode{resolvConf: "/etc/resolv.conf", behindStub: "/run/systemd/resolve/resolv.conf", runsJob: map[netip.AddrPort]bool{}}
}

// resolvers never returns systemd-resolved's stub, which may itself ask this server.
func (n *thisNode) resolvers() (servers []netip.Addr, search []string, err error) {
	if n.stub().IsValid() {
		return readResolvConf(n.behindStub)
	}
	return readResolvConf(n.resolvConf)
}

func (n *thisNode) stub() netip.Addr {
	servers, _, _ := readResolvConf(n.resolvConf)
	for _, ip := range servers {
		if ip.String() == "127.0.0.53" || ip.String() == "127.0.0.54" {
			return ip
		}
	}
	return netip.Addr{}
}

func readResolvConf(path string) (servers []netip.Addr, search []string, err error) {
	text, err := textfile.Read(path, 64<<10)
	if err != nil {
		return nil, nil, err
	}
	parsed, err := dns.ClientConfigFromReader(bytes.NewReader(text))
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, server := range parsed.Servers {
		if ip, err := netip.ParseAddr(server); err == nil && !ip.IsUnspecified() {
			servers = append(servers, ip.Unmap())
		}
	}
	if len(servers) == 0 {
		return nil, nil, fmt.Errorf("%s has no usable nameserver", path)
	}
	return distinct(servers), parsed.Search, nil
}

func (*thisNode) lastUpstreams() (upstreams []string) {
	path := os.Getenv("COREDNS_LAST_GOOD")
	text, _ := textfile.Read(path, maxFile)
	blocks, _ := caddyfile.Parse(path, bytes.NewReader(text), nil)
	for _, block := range blocks {
		forward := caddyfile.NewDispenserTokens(path, block.Tokens["forward"])
		if strings.HasPrefix(words(block.Keys), ".:") && block.Tokens[capture.SentToDirective] == nil && forward.Next() && forward.NextArg() {
			return forward.RemainingArgs()
		}
	}
	return nil
}

func isInNomad(domain string) bool { return dns.IsSubDomain("nomad.", dns.CanonicalName(domain)) }

// runsThisJob asks for the zone's name server, which only this plugin gives as the address that
// was asked. A resolver that passes the zone on to a node gives that node's.
func (n *thisNode) runsThisJob(server netip.AddrPort) (runs, certain bool) {
	if runs, certain = n.runsJob[server]; certain {
		return runs, true
	}
	client := dns.Client{Timeout: 500 * time.Millisecond}
	reply, _, err := client.Exchange(new(dns.Msg).SetQuestion("ns.addr.nomad.", dns.TypeA), server.String())
	if err != nil || reply.Rcode == dns.RcodeServerFailure {
		return false, false
	}
	n.runsJob[server] = slices.ContainsFunc(reply.Answer, func(record dns.RR) bool { return dns.Field(record, 1) == server.Addr().String() })
	return n.runsJob[server], true
}

// inUse binds without SO_REUSEPORT. CoreDNS sets that, and so would silently share the queries of unbound or BIND.
func (*thisNode) inUse(address netip.AddrPort) bool {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err == nil {
		_ = socket.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

func (*thisNode) addresses() []netip.Addr {
	return slices.DeleteFunc(capture.OwnAddresses(), func(ip netip.Addr) bool { return !ip.Is4() || !ip.IsGlobalUnicast() })
}

func (*thisNode) isLocal(ip netip.Addr) bool { return capture.IsLocal(ip) }

func (n *thisNode) checkVirtual(prefix netip.Prefix) error {
	if n.virtualCheck == nil {
		n.virtualCheck = new(virtual.Check(prefix))
	}
	return *n.virtualCheck
}

func (n *thisNode) checkCapture(options capture.Options) error {
	if n.captureCheck == nil {
		n.captureCheck = new(capture.Check(options))
	}
	return *n.captureCheck
}
