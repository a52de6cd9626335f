package hostnames

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

const (
	maxResolvConf    = 64 << 10
	queriesPerSecond = 500
	queryBurst       = 50
	queryTimeout     = time.Second
	// udpSize avoids fragmentation on any usual path.
	udpSize    = 1232
	maxAliases = 8
	// maxAddresses is per name and family.
	maxAddresses = 256
	// rereadResolvConf is how long the servers read from the file are used.
	rereadResolvConf = 5 * time.Second
)

var errTooManyAliases = fmt.Errorf("more than %d CNAMEs in a row", maxAliases)

// answer is what a server said about one type of one name.
type answer struct {
	addrs   []netip.Addr
	ttl     time.Duration // the lowest, CNAMEs included
	missing bool          // NXDOMAIN
}

// client is a stub resolver. The standard library's hides TTLs and applies search domains.
type client struct {
	resolvConf string
	limiter    *rate.Limiter
	queries    atomic.Uint64

	mu                 sync.Mutex // guards those below
	configured, system []string
	readAt             time.Time
}

func newClient(servers []string) *client {
	return &client{configured: servers, resolvConf: "/etc/resolv.conf", limiter: rate.NewLimiter(queriesPerSecond, queryBurst)}
}

// SetServers replaces Options.Servers.
func (r *Resolver) SetServers(servers []string) {
	r.client.mu.Lock()
	defer r.client.mu.Unlock()
	r.client.configured = servers
}

func (c *client) servers() ([]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.configured) > 0 {
		return c.configured, nil
	}
	if len(c.system) > 0 && time.Since(c.readAt) < rereadResolvConf {
		return c.system, nil
	}
	text, err := textfile.Read(c.resolvConf, maxResolvConf)
	if err != nil {
		return nil, fmt.Errorf("the resolvers option is not set: %w", err)
	}
	conf, err := dns.ClientConfigFromReader(bytes.NewReader(text))
	if err != nil || len(conf.Servers) == 0 {
		return nil, fmt.Errorf("the resolvers option is not set, and %s names no server", c.resolvConf)
	}
	c.system, c.readAt = nil, time.Now()
	for _, server := range conf.Servers {
		c.system = append(c.system, net.JoinHostPort(server, conf.Port))
	}
	return c.system, nil
}

// resolve returns the addresses of one type at the end of a name's CNAMEs.
func (c *client) resolve(ctx context.Context, host string, qtype uint16) (answer, error) {
	ans := answer{ttl: maxTTL}
	for aliases := 0; ; {
		reply, err := c.ask(ctx, host, qtype)
		if err != nil {
			return answer{}, err
		}
		asked := host
		for alias := aliasOf(reply, host); alias != nil; alias = aliasOf(reply, host) {
			aliases++
			if aliases > maxAliases {
				return answer{}, errTooManyAliases
			}
			host, ans.ttl = alias.Target, min(ans.ttl, ttlOf(alias))
		}
		ans.missing = reply.Rcode == dns.RcodeNameError
		if !ans.missing {
			ans.collect(reply, host, qtype)
		}
		// A server that does not recurse leaves the rest of a chain to us.
		if len(ans.addrs) > 0 || ans.missing || host == asked || hasType(reply.Ns, dns.TypeSOA) {
			return ans, nil
		}
	}
}

func (a *answer) collect(reply *dns.Msg, host string, qtype uint16) {
	for _, rr := range reply.Answer {
		if rr.Header().Rrtype != qtype || !strings.EqualFold(rr.Header().Name, host) {
			continue
		}
		var ip net.IP
		switch rr := rr.(type) {
		case *dns.A:
			ip = rr.A.To4()
		case *dns.AAAA:
			ip = rr.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok && !addr.Is4In6() {
			a.addrs, a.ttl = append(a.addrs, addr), min(a.ttl, ttlOf(rr))
		}
	}
	slices.SortFunc(a.addrs, netip.Addr.Compare)
	a.addrs = slices.Compact(a.addrs)
	a.addrs = a.addrs[:min(len(a.addrs), maxAddresses)]
}

func aliasOf(reply *dns.Msg, host string) *dns.CNAME {
	for _, rr := range reply.Answer {
		if alias, ok := rr.(*dns.CNAME); ok && strings.EqualFold(alias.Hdr.Name, host) {
			return alias
		}
	}
	return nil
}

func ttlOf(rr dns.RR) time.Duration { return time.Duration(rr.Header().Ttl) * time.Second }

func hasType(rrs []dns.RR, rrtype uint16) bool {
	return slices.ContainsFunc(rrs, func(rr dns.RR) bool { return rr.Header().Rrtype == rrtype })
}

// ask returns the first reply that settles the question. It always starts with
// the first server, as the later ones may not know private names.
func (c *client) ask(ctx context.Context, host string, qtype uint16) (*dns.Msg, error) {
	servers, err := c.servers()
	if err != nil {
		return nil, err
	}
	var causes []string
	for _, server := range servers {
		query := new(dns.Msg).SetQuestion(host, qtype).SetEdns0(udpSize, false)
		reply, err := c.exchange(ctx, "udp", server, query)
		// A reply cut in mid-record comes with an error.
		if reply != nil && reply.Truncated {
			reply, err = c.exchange(ctx, "tcp", server, query)
		}
		if err == nil {
			err = checkReply(query, reply)
		}
		if err == nil {
			return reply, nil
		}
		causes = append(causes, fmt.Sprintf("%s: %v", server, err))
	}
	return nil, errors.New(strings.Join(causes, "; "))
}

// checkReply refuses the replies that would read as "no address" without meaning it.
func checkReply(query, reply *dns.Msg) error {
	asked := query.Question[0]
	switch {
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return fmt.Errorf("answered %s", dns.RcodeToString[reply.Rcode])
	case !reply.Response || len(reply.Question) != 1 || reply.Question[0].Qtype != asked.Qtype ||
		!strings.EqualFold(reply.Question[0].Name, asked.Name):
		return errors.New("answered another question")
	case reply.Truncated && len(reply.Answer) == 0:
		return errors.New("truncated its answer over TCP")
	case reply.Rcode == dns.RcodeSuccess && len(reply.Answer) == 0 && !reply.Authoritative &&
		hasType(reply.Ns, dns.TypeNS) && !hasType(reply.Ns, dns.TypeSOA):
		return errors.New("does not recurse")
	}
	return nil
}

func (c *client) exchange(ctx context.Context, network, server string, query *dns.Msg) (*dns.Msg, error) {
	if err := c.limiter.Wait(ctx); err != nil {
		return nil, err
	}
	c.queries.Add(1)
	transport := dns.Client{Net: network, Timeout: queryTimeout}
	conn, err := transport.DialContext(ctx, server)
	if err != nil {
		return nil, err
	}
	closeConn := func() { _ = conn.Close() }
	defer closeConn()
	// The library heeds a context's deadline, but not its cancellation.
	defer context.AfterFunc(ctx, closeConn)()
	reply, _, err := transport.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}
