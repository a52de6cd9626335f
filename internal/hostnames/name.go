package hostnames

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
	"github.com/tidwall/btree"
)

const (
	minTTL = time.Second
	maxTTL = time.Hour

	// After an error or an empty answer the wait starts at minTTL and doubles up
	// to maxRetry. Most names never have IPv6 addresses, so where the other
	// family has some, an empty one goes up to maxIdleRetry.
	maxRetry     = 8 * time.Second
	maxIdleRetry = time.Minute
)

// name is one distinct hostname, however many services and namespaces use it.
type name struct {
	host     string
	uses     map[*use]struct{}
	families [2]family // A, AAAA
	result   Result
}

// family is one address type of a name. Each is refreshed by itself, so that a
// server that mishandles one costs the other nothing.
type family struct {
	name  *name
	qtype uint16
	observed
	retry time.Duration // the last wait after an error or an empty answer

	due    time.Time
	cancel context.CancelFunc // set while a look-up runs; at other times it is in the queue
}

// observed is what the look-ups of a family have shown.
type observed struct {
	addrs     []netip.Addr
	expires   time.Time
	answered  bool // ever
	missing   bool // the last answer was NXDOMAIN
	failing   bool // the last look-up got no answer
	emptyOnce bool // the last answer was empty, and addrs are kept until another is
}

func newName(host string) *name {
	n := &name{host: host, uses: map[*use]struct{}{}}
	n.families[0] = family{name: n, qtype: dns.TypeA}
	n.families[1] = family{name: n, qtype: dns.TypeAAAA}
	return n
}

func (f *family) other() *family {
	if f.qtype == dns.TypeA {
		return &f.name.families[1]
	}
	return &f.name.families[0]
}

// merge returns the result that the two families add up to.
func (n *name) merge() Result {
	v4, v6 := &n.families[0], &n.families[1]
	result := Result{State: Resolved, Addrs: slices.Concat(v4.addrs, v6.addrs)}
	if n.result.State == Pending {
		// Half an answer would tell clients that the other half does not exist.
		tried := (v4.answered || v4.failing) && (v6.answered || v6.failing)
		// Most clients need A, so its errors get a few retries before AAAA stands alone.
		tried = tried && (v4.answered || v4.retry >= maxRetry/2)
		conclusive := len(result.Addrs) > 0 || v4.missing || v4.answered && v6.answered
		if !tried || !conclusive {
			return n.result
		}
	}
	for _, f := range []*family{v4, v6} {
		if len(f.addrs) > 0 && (result.Expires == nil || f.expires.Before(result.Expires.Time())) {
			result.Expires = ExpiryAt(f.expires)
		}
	}
	return result
}

// renew reports whether r can stand for the next result, and if so gives it that one's expiry.
func (r Result) renew(next Result) bool {
	return r.State == next.State && slices.Equal(r.Addrs, next.Addrs) && (r.Expires == nil || r.Expires.Extend(next.Expires.Time()))
}

// backOff returns the wait after one more look-up that brought no address.
func (f *family) backOff() time.Duration {
	limit := maxRetry
	if len(f.addrs) == 0 && len(f.other().addrs) > 0 {
		limit = maxIdleRetry
	}
	f.retry = min(max(2*f.retry, minTTL), limit)
	return f.retry
}

// newQueue returns an empty set of families, ordered by the time that they are due.
func newQueue() *btree.BTreeG[*family] {
	return btree.NewBTreeGOptions(func(a, b *family) bool {
		return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.name.host, b.name.host), cmp.Compare(a.qtype, b.qtype)) < 0
	}, btree.Options{NoLocks: true})
}

func (r *Resolver) schedule(f *family, due time.Time) {
	r.queue.Delete(f)
	f.due = due
	r.queue.Set(f)
}
