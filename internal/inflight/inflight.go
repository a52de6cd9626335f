// Package inflight bounds what CoreDNS holds for its clients: TCP connections with their
// unread replies, large replies under way, and queries that wait for a resolver. CoreDNS limits none in bytes.
package inflight

import (
	"context"
	"net"
	"slices"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// Directive applies both bounds to a server block, and sends its UDP replies in batches. It takes no argument.
const Directive = "nomad_limits"

// Register makes the directive known, just before forward, so that no answer from a cache counts.
func Register() {
	plugin.Register(Directive, setup)
	dnsserver.Directives = slices.Insert(slices.Clone(dnsserver.Directives), max(slices.Index(dnsserver.Directives, "forward"), 0), Directive)
}

// Each bound is for the whole process, whatever its server blocks and reloads.
var (
	connections = sync.OnceValue(func() *connectionTable {
		account := open(memory.Connections)
		if limit, _ := memory.ProcessLimit(); limit > 0 {
			go guardSockets(limit, account)
		}
		return newConnectionTable(account)
	})
	forwarded = sync.OnceValue(func() *memory.Account { return open(memory.Forward) })
)

// exemptPorts has as its keys those whose listeners bound their callers themselves.
var exemptPorts sync.Map

// Exempt leaves a port's new connections to its listener.
func Exempt(port uint16) { exemptPorts.Store(int(port), nil) }

func open(part memory.Part) *memory.Account {
	limit, _ := memory.ProcessLimit() // LimitConnections has reported an error.
	return memory.Open(part, limit.Share(part), clog.NewWithPlugin("nomad"))
}

func setup(c *caddy.Controller) error {
	for c.Next() {
		if c.NextArg() {
			return plugin.Error(Directive, c.ArgErr())
		}
	}
	if err := LimitConnections(c); err != nil {
		return plugin.Error(Directive, err)
	}
	config := dnsserver.GetConfig(c)
	if config.UDPDecorateWriterFunc == nil { // The plugin shed has its own.
		config.UDPDecorateWriterFunc = sendInBatches
	}
	config.AddPlugin(func(next plugin.Handler) plugin.Handler {
		return newForwardLimit(next, config.Zone, forwarded())
	})
	return nil
}

// LimitForwarding puts the bound on waiting queries ahead of a plugin as the block's are chained, unless that has the directive.
func LimitForwarding(config *dnsserver.Config, next plugin.Handler) plugin.Handler {
	if config.Handler(Directive) != nil {
		return next
	}
	return newForwardLimit(next, config.Zone, forwarded())
}

type limitedKey struct{ *dnsserver.Config }

// LimitConnections puts the bound on TCP connections ahead of the block's plugins, once.
func LimitConnections(c *caddy.Controller) error {
	if _, err := memory.ProcessLimit(); err != nil {
		return err
	}
	config := dnsserver.GetConfig(c)
	if c.Get(limitedKey{config}) == nil {
		c.Set(limitedKey{config}, true)
		config.Plugin = slices.Insert(config.Plugin, 0, func(next plugin.Handler) plugin.Handler {
			return &connectionLimit{next: next, table: connections()}
		})
	}
	return nil
}

type connectionLimit struct {
	next  plugin.Handler
	table *connectionTable
	// counted has as its keys the servers whose connections are entered as they come.
	counted sync.Map
}

func (*connectionLimit) Name() string { return Directive + "_tcp" }

func (l *connectionLimit) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if server, is := ctx.Value(dnsserver.Key{}).(*dnsserver.Server); is {
		l.countConnectionsOf(server)
	}
	if _, isTCP := w.RemoteAddr().(*net.TCPAddr); isTCP {
		if w = l.table.watch(w, r); w == nil {
			return dns.RcodeSuccess, nil
		}
	}
	return l.next.ServeDNS(ctx, w, r)
}

// countConnectionsOf waits for a server's first query, since only that tells a plugin of it.
func (l *connectionLimit) countConnectionsOf(server *dnsserver.Server) {
	if _, counted := l.counted.Load(server); !counted &&
		decorateTCP(server, func(inner dns.Reader) dns.Reader { return countingReader{inner, l.table} }) {
		l.counted.Store(server, nil)
	}
}

// waitingQuery is a goroutine, its messages and a socket, without the buffer for the reply.
const waitingQuery = 14 << 10

// forwardLimit makes each block's zone a tenant, so a silent resolver starves no other zone.
type forwardLimit struct {
	next    plugin.Handler
	zone    string
	account *memory.Account
	// clients divides the zone's part in turn, so one that asks for a silent domain starves no other.
	clients *memory.Account
}

func newForwardLimit(next plugin.Handler, zone string, account *memory.Account) *forwardLimit {
	clients := account.Scratch()
	clients.SetLimit(clients.RoomFor(zone))
	return &forwardLimit{next: next, zone: zone, account: account, clients: clients}
}

func (*forwardLimit) Name() string { return Directive }

func (l *forwardLimit) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	size := waitingQuery + r.Len()
	if edns := r.IsEdns0(); edns != nil {
		size += int(edns.UDPSize())
	}
	client := (&request.Request{W: w, Req: r}).IP()
	fits := l.clients.TakeFor(client, size)
	if fits {
		defer l.clients.Charge(client, -size)
	}
	if !fits || !l.account.TakeFor(l.zone, size) {
		_ = l.account.Refuse("too many queries wait for the resolvers of %q, so further ones are refused", l.zone)
		return dns.RcodeRefused, nil
	}
	defer l.account.Charge(l.zone, -size)
	return plugin.NextOrFailure(Directive, l.next, ctx, w, r)
}
