package nomad

import (
	"context"
	"sync"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/upstream"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"
)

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

// passOn hands a name outside our zones to the next plugin. Where there is none, the
// target of a CNAME is refused, which tells "not served here" from a look-up that failed.
func (h *handler) passOn(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if h.next == nil && ctx.Value(lookUpDepthKey{}) != nil {
		return dns.RcodeRefused, nil
	}
	return plugin.NextOrFailure(pluginName, h.next, ctx, w, r)
}
