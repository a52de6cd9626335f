package nomad

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/allocs"
	"github.com/corednsnomad/coredns-nomad/internal/capture"
	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/names"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
)

// shortNames answers the names of one label for a stanza, in the root zone's server block.
type shortNames struct {
	// stanza is nil if none has the options.
	stanza *handler
	next   plugin.Handler
}

// Name implements plugin.Handler.
func (*shortNames) Name() string { return config.RootDirective }

// Metadata implements metadata.Provider.
func (s *shortNames) Metadata(ctx context.Context, state request.Request) context.Context {
	if s.stanza == nil {
		return ctx
	}
	return s.stanza.Metadata(ctx, state)
}

// ServeDNS implements plugin.Handler. Every outside name passes through its frame, which must stay small.
func (s *shortNames) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	h := s.stanza
	if h != nil && h.explainsOutside(r) && comesFrom(w, h.Allow) {
		return h.explainOutside(ctx, w, r)
	}
	if h == nil || !h.ShortNames || !isShort(r) || len(h.Allow) > 0 && !comesFrom(w, h.Allow) {
		return passOn(ctx, s.next, w, r)
	}
	return s.serveShort(ctx, w, r)
}

// serveShort passes a name on if it is no service of the client's namespace, and stays silent
// if that is not known. Any reply would end the client's search.
func (s *shortNames) serveShort(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	h := s.stanza
	namespace, known := h.namespaceOf(ctx, reply.Client(w))
	if !known {
		return dns.RcodeSuccess, nil
	}
	question := &r.Question[0]
	q := query{w: w, request: r, zone: &h.Forward[0], name: strings.ToLower(question.Name), view: h.Live.Current()}
	if namespace == "" || !q.view.FindShort(&q.result, q.zone, namespace, q.name[:len(q.name)-1], question.Qtype != dns.TypeSRV) {
		return passOn(ctx, s.next, w, r)
	}
	return h.answer(ctx, &q)
}

// isShort reports whether a question may be for a service in the client's namespace. Two
// labels would not do, since www.app is somebody's real domain.
func isShort(r *dns.Msg) bool {
	question := &r.Question[0]
	label := strings.TrimSuffix(question.Name, ".")
	return (question.Qtype == dns.TypeA || question.Qtype == dns.TypeAAAA || question.Qtype == dns.TypeSRV) &&
		strings.IndexByte(label, '.') < 0 && names.IsLabel(label) && !strings.EqualFold(label, "localhost") &&
		question.Qclass == dns.ClassINET && r.Opcode == dns.OpcodeQuery
}

// identifyTimeout is shorter than any client waits before it asks again.
const identifyTimeout = time.Second

// namespaceOf returns "" for a client that gets no short names.
func (h *handler) namespaceOf(ctx context.Context, ip netip.Addr) (namespace string, known bool) {
	client := h.Clients.Known(ip)
	if client.Kind == allocs.Unknown {
		client = h.identify(ctx, ip)
	}
	switch client.Kind {
	case allocs.Task:
		return client.Namespace, true
	case allocs.Node:
		return h.HostNamespace, true
	case allocs.Container:
		return "", true
	case allocs.Remote:
		// Behind another node's address are all of its tasks, while its own server is replaced.
		return "", !capture.StandsInFor(ip) && !h.Live.Current().IsNode(ip, h.PeersKey())
	default:
		return "", false
	}
}

func (h *handler) identify(ctx context.Context, ip netip.Addr) allocs.Client {
	if !h.waiting.enter(ip.String()) {
		return allocs.Client{}
	}
	defer h.waiting.leave(ip.String())
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	return h.Clients.Identify(ctx, ip)
}

// bypassCache takes short names past a plugin, if that is cache. It would give one
// namespace's answer, or its "no such name", to the next.
func bypassCache(earlier, next plugin.Handler) plugin.Handler {
	if earlier.Name() != "cache" {
		return earlier
	}
	return cacheBypass{earlier, next}
}

type cacheBypass struct {
	plugin.Handler
	next plugin.Handler
}

func (c cacheBypass) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if isShort(r) || asksWhy(r) {
		return c.next.ServeDNS(ctx, w, r)
	}
	return c.Handler.ServeDNS(ctx, w, r)
}
