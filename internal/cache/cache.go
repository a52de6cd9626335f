// Package cache keeps the replies of upstream resolvers, and serves old ones while those fail (RFC 8767).
//
// CoreDNS's own cache will not do. It counts entries and not bytes. And with serve_stale
// it either gives old data to concurrent clients of a healthy upstream, or keeps
// every client waiting for a silent one.
package cache

import (
	"context"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/plugin/pkg/nonwriter"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/metrics"
)

const (
	// patience is how long a client waits before it gets an old reply, as RFC 8767 section 5 advises.
	patience = 1800 * time.Millisecond
	// failureMemory is how long after a failure further clients get the old reply at once.
	failureMemory = 10 * time.Second
)

type handler struct {
	next    plugin.Handler
	replies *store
	// block keeps apart the replies of different upstreams, as in two views or across a reload.
	block uint32
	// first is the resolver that forward prefers, if it has several.
	first string
}

func (*handler) Name() string { return Directive }

func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	k, shared := keyOf(h.block, r)
	if !shared {
		return plugin.NextOrFailure(Directive, h.next, ctx, w, r)
	}
	held := h.replies.get(k)
	if held != nil {
		switch age := time.Since(held.received); {
		case age < held.fresh:
			metrics.CacheHits.Inc()
			return write(w, held.current(r, age))
		case age <= held.fresh+maxStale:
			return h.refresh(ctx, w, r, k, held)
		}
	}
	metrics.CacheMisses.Inc()
	return h.ask(ctx, w, r, k, nil).writeTo(w)
}

// refresh asks again for an old reply, and gives that if no new one comes in time.
func (h *handler) refresh(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, k key, held *entry) (int, error) {
	// The upstream may answer after we have, so it gets a request and metadata of its own.
	arrived, detached, again := make(chan outcome, 1), metadata.ContextWithMetadata(context.WithoutCancel(ctx)), r.Copy()
	failedLately := held.failedWithin(failureMemory)
	go func() {
		got := h.ask(detached, w, again, k, held)
		if !got.isAnswer() {
			held.noteFailure()
		}
		arrived <- got
	}()
	if !failedLately {
		select {
		case got := <-arrived:
			if got.isAnswer() {
				metrics.CacheMisses.Inc()
				return got.writeTo(w)
			}
		case <-time.After(patience):
			held.noteFailure()
		}
	}
	metrics.CacheStale.Inc()
	return write(w, held.stale(r))
}

// ask passes the query on, and keeps what comes back.
func (h *handler) ask(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, k key, held *entry) outcome {
	captured := nonwriter.New(w)
	rcode, err := plugin.NextOrFailure(Directive, h.next, ctx, captured, r)
	got := outcome{captured.Msg, rcode, err}
	// A later resolver may lack the private names, so its denial does not end a known one.
	if held != nil && held.exists && got.isAnswer() && got.reply.Rcode == dns.RcodeNameError && h.wasStoodInFor(ctx) {
		return outcome{rcode: dns.RcodeServerFailure}
	}
	if got.isAnswer() && !got.reply.Truncated {
		h.replies.set(k, newEntry(got.reply))
	}
	return got
}

func (h *handler) wasStoodInFor(ctx context.Context) bool {
	answerer := metadata.ValueFunc(ctx, "forward/upstream")
	return h.first != "" && answerer != nil && answerer() != h.first
}

// outcome is what the next plugin wrote, if anything, and what it returned.
type outcome struct {
	reply *dns.Msg
	rcode int
	err   error
}

func (o outcome) isAnswer() bool {
	return o.reply != nil && (o.reply.Rcode == dns.RcodeSuccess && !isLame(o.reply) || o.reply.Rcode == dns.RcodeNameError)
}

// isLame reports an empty reply from a server that neither has the zone nor recurses, which says nothing of the name.
func isLame(reply *dns.Msg) bool {
	return len(reply.Answer) == 0 && !reply.Authoritative && !reply.RecursionAvailable && !reply.Truncated
}

func (o outcome) writeTo(w dns.ResponseWriter) (int, error) {
	if o.reply == nil {
		return o.rcode, o.err
	}
	return write(w, o.reply)
}

func write(w dns.ResponseWriter, reply *dns.Msg) (int, error) {
	return dns.RcodeSuccess, w.WriteMsg(reply)
}
