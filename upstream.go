package nomad

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/nonwriter"
	"github.com/coredns/coredns/plugin/pkg/upstream"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/reply"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

var targetFailed = &view.Reason{Cause: view.Other, Text: "the target of the locality's CNAME did not resolve"}

// followCNAME answers with a locality's CNAME, and with what this server has for its
// target: stub resolvers do not follow one themselves. Only here, and for a
// delegated alias, may a query wait on the network.
func (h *handler) followCNAME(ctx context.Context, b *reply.Builder, q *query) {
	result, state := &q.result, request.Request{W: q.w, Req: q.request}
	b.AddCNAME(result.CNAME, h.TTL)
	if state.QType() == dns.TypeCNAME || state.QType() == dns.TypeANY {
		return
	}
	switch target := h.lookUpTarget(ctx, state, result.CNAME, state.QType()); {
	case target == nil || !slices.Contains([]int{dns.RcodeSuccess, dns.RcodeNameError, dns.RcodeRefused}, target.Rcode):
		result.Presence, result.Reason = view.Unknown, targetFailed // A bare CNAME would read as "no such record".
	case target.Rcode == dns.RcodeRefused:
		// Not this server's to answer: a recursive resolver in front of us can.
	case result.UnknownTier != nil && (target.Rcode == dns.RcodeNameError || len(target.Answer) == 0):
		result.Presence, result.Reason = view.Unknown, result.UnknownTier
	default:
		b.AddFollowed(target)
	}
}

// How long a query waits for delegated names, if it has no address of its own and if it has.
const (
	maxDelegatedWait   = 4 * time.Second
	briefDelegatedWait = 500 * time.Millisecond
)

// addDelegated adds the addresses of instances that are registered under a name of our zones
// which somebody else answers, as during a move from Consul. Only this server knows who that
// is, so it is asked as for the target of a CNAME.
func (h *handler) addDelegated(ctx context.Context, q *query) {
	result, qtype := &q.result, q.request.Question[0].Qtype
	if qtype == dns.TypeANY {
		qtype = dns.TypeA
	}
	wait := briefDelegatedWait
	if result.Presence == view.Unknown {
		wait = maxDelegatedWait
	}
	parts, complete := []catalog.Part{{Set: result.Set}}, true
	for _, target := range h.lookUpAll(ctx, q, q.view.DelegatedAliases(result.Set), qtype, wait) {
		if target == nil || target.Rcode != dns.RcodeSuccess && target.Rcode != dns.RcodeNameError {
			complete = false
			continue
		}
		for _, record := range target.Answer {
			if record.Header().Rrtype == qtype {
				ip, _ := netip.ParseAddr(dns.Field(record, 1))
				parts = append(parts, catalog.Part{Set: catalog.SetOf(ip.Unmap())})
			}
		}
	}
	result.Set = catalog.Merge(parts)
	if result.Presence == view.Unknown && (len(parts) > 1 || complete && result.Reason == view.AliasDelegated) {
		result.Presence, result.Reason = view.Present, q.view.Home().Stale
	}
}

// lookUpAll returns a reply for each name, in any order, or nil for one that did not come in time.
func (h *handler) lookUpAll(ctx context.Context, q *query, names []string, qtype uint16, wait time.Duration) []*dns.Msg {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	arrived := make(chan *dns.Msg, len(names))
	for _, name := range names {
		// A late look-up must not read the request while the reply is made from it.
		state := request.Request{W: q.w, Req: q.request.Copy()}
		go func() { arrived <- h.lookUpTarget(ctx, state, name, qtype) }()
	}
	replies := make([]*dns.Msg, len(names))
	for i := range replies {
		select {
		case replies[i] = <-arrived:
		case <-ctx.Done():
		}
	}
	return replies
}

const (
	// maxLookUpDepth ends a loop that leads through other plugins, which start-up cannot see.
	maxLookUpDepth = 4
	// maxWaiting, for one target, ends a loop through other servers, where each round is a new query.
	maxWaiting = 200
	// maxWaitingInAll bounds their memory, since a client can make up any number of targets.
	maxWaitingInAll = 1000
)

// waiters counts the queries that wait for each target.
type waiters struct {
	mu       sync.Mutex
	byTarget map[string]int
	total    int
}

// enter reports whether a query may wait. If so, it must leave.
func (w *waiters) enter(target string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byTarget[target] == maxWaiting || w.total == maxWaitingInAll {
		return false
	}
	if w.byTarget == nil {
		w.byTarget = map[string]int{}
	}
	w.byTarget[target]++
	w.total++
	return true
}

func (w *waiters) leave(target string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byTarget[target]--
	w.total--
	if w.byTarget[target] == 0 {
		delete(w.byTarget, target)
	}
}

type lookUpDepthKey struct{}

// lookUpTarget asks this server for the target of a CNAME or an alias. It returns nil if there is no reply.
func (h *handler) lookUpTarget(ctx context.Context, state request.Request, name string, qtype uint16) *dns.Msg {
	depth, _ := ctx.Value(lookUpDepthKey{}).(int)
	if depth == maxLookUpDepth || !h.waiting.enter(name) {
		return nil
	}
	defer h.waiting.leave(name)
	// Its only error is that no server is running, and comes with no reply.
	target, _ := upstream.New().Lookup(context.WithValue(ctx, lookUpDepthKey{}, depth+1), state, name, qtype)
	return target
}

// fallThrough is for a name that we lack. If that spans namespaces, one that cannot be read must not take
// it from the next plugin, as during a move from Consul. But the next plugin cannot deny it either.
func (h *handler) fallThrough(ctx context.Context, q *query) (int, error) {
	isShared := slices.Contains(h.sharedZones, q.zone.Name)
	if isShared && !q.request.RecursionDesired {
		return h.answer(ctx, q) // A resolver has delegated the zone to us, and may be the one that we forward to.
	}
	if q.result.Presence == view.Absent {
		rcode, err := plugin.NextOrFailure(pluginName, h.next, ctx, q.w, q.request)
		// Only this text tells that forward is for other zones.
		if !isShared || err == nil || !strings.HasSuffix(err.Error(), "no next plugin found") {
			return rcode, err
		}
	} else if q.result.IsAbsentFromScope() {
		next := nonwriter.New(q.w)
		if _, err := h.next.ServeDNS(ctx, next, q.request); err == nil && next.Msg != nil && next.Msg.Rcode == dns.RcodeSuccess {
			return dns.RcodeSuccess, q.w.WriteMsg(next.Msg)
		}
	}
	return h.answer(ctx, q)
}

// passOn hands a name outside our zones to the next plugin. Where there is none, the
// target of a CNAME is refused, which tells "not served here" from a look-up that failed.
func passOn(ctx context.Context, next plugin.Handler, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if next == nil && ctx.Value(lookUpDepthKey{}) != nil {
		return dns.RcodeRefused, nil
	}
	return plugin.NextOrFailure(pluginName, next, ctx, w, r)
}
