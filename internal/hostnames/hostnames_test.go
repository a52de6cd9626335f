package hostnames

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const (
	db      = "db.example.test."
	latency = 10 * time.Millisecond
	moment  = 100 * time.Millisecond
	ttl     = 30 * time.Second
)

var (
	web = registry.Key{Namespace: "default", Service: "web"}
	api = registry.Key{Namespace: "default", Service: "api"}
)

// world is a running Resolver whose look-ups are scripted, so that time can be controlled.
type world struct {
	*Resolver
	t *testing.T

	mu       sync.Mutex
	replies  map[uint16]string // for every name: an address, "many", "", "nxdomain" or "timeout"
	ttl      time.Duration
	asked    map[uint16]int
	reported map[registry.Key]int
	log      []string
}

func story(t *testing.T, run func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { run(t, newWorld(t, nil)) })
}

func newWorld(t *testing.T, predecessor *Resolver) *world {
	t.Helper()
	w := &world{t: t, ttl: ttl, asked: map[uint16]int{}, reported: map[registry.Key]int{}}
	w.say("timeout", "timeout")
	w.Resolver = New(Options{Changed: w.onChanged, Log: w})
	w.resolve = w.reply
	if predecessor != nil {
		w.Inherit(predecessor)
	}
	var running sync.WaitGroup
	running.Go(func() { w.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return w
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) say(a, aaaa string) {
	w.locked(func() { w.replies = map[uint16]string{dns.TypeA: a, dns.TypeAAAA: aaaa} })
}

func (w *world) reply(ctx context.Context, _ string, qtype uint16) (ans answer, err error) {
	var script string
	w.locked(func() { script, ans.ttl = w.replies[qtype], w.ttl; w.asked[qtype]++ })
	delay := latency
	switch script {
	case "timeout":
		delay, err = queryTimeout, errors.New("timeout")
	case "nxdomain":
		ans.missing = true
	case "":
	case "many":
		for i := range maxAddresses {
			ans.addrs = append(ans.addrs, netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}))
		}
	default:
		ans.addrs = []netip.Addr{netip.MustParseAddr(script)}
	}
	select {
	case <-ctx.Done():
		return answer{}, ctx.Err()
	case <-time.After(delay):
		return ans, err
	}
}

func (w *world) onChanged(keys []registry.Key) {
	w.Lookup("default", db) // would hang if the Resolver held its lock
	w.locked(func() {
		for _, key := range keys {
			w.reported[key]++
		}
	})
}

func (w *world) Infof(format string, args ...any) {
	w.locked(func() { w.log = append(w.log, fmt.Sprintf(format, args...)) })
}
func (w *world) Warningf(format string, args ...any) { w.Infof(format, args...) }
func (w *world) Errorf(format string, args ...any)   { w.Infof(format, args...) }

func describe(r Result) string {
	if r.State == Resolved {
		return fmt.Sprint(r.Addrs)
	}
	return map[State]string{Pending: "pending", OverLimit: "over limit"}[r.State]
}

// after lets time pass and checks what Lookup says of db.
func (w *world) after(d time.Duration, want string) {
	w.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := describe(w.Lookup("default", db)); got != want {
		w.t.Fatalf("%s is %s, want %s", db, got, want)
	}
}

func (w *world) wantLogged(text string, want int) {
	w.t.Helper()
	w.locked(func() {
		if got := strings.Count(strings.Join(w.log, "\n"), text); got != want {
			w.t.Errorf("%q logged %d times, want %d: %q", text, got, want, w.log)
		}
	})
}

func (w *world) wantCounts(lookupsOfA, reportsOfWeb int) {
	w.t.Helper()
	w.locked(func() {
		if w.asked[dns.TypeA] != lookupsOfA || w.reported[web] != reportsOfWeb {
			w.t.Errorf("%d look-ups and %d changes, want %d and %d", w.asked[dns.TypeA], w.reported[web], lookupsOfA, reportsOfWeb)
		}
	})
}

func TestFirstResult(t *testing.T) {
	for name, tc := range map[string]struct{ a, aaaa, atOnce, later string }{
		"both families":            {"192.0.2.1", "2001:db8::1", "[192.0.2.1 2001:db8::1]", "[192.0.2.1 2001:db8::1]"},
		"no address":               {"", "", "[]", "[]"},
		"no such name":             {"nxdomain", "nxdomain", "[]", "[]"},
		"NXDOMAIN for AAAA only":   {"192.0.2.1", "nxdomain", "[192.0.2.1]", "[192.0.2.1]"},
		"AAAA is dropped":          {"192.0.2.1", "timeout", "pending", "[192.0.2.1]"},
		"A is dropped, AAAA empty": {"timeout", "", "pending", "pending"},
		"A is dropped":             {"timeout", "2001:db8::1", "pending", "pending, then [2001:db8::1]"},
		"no answer":                {"timeout", "timeout", "pending", "pending"},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(_ *testing.T, w *world) {
				w.say(tc.a, tc.aaaa)
				w.Track(web, []string{db})
				w.after(moment, tc.atOnce)
				soon, last, differ := strings.Cut(tc.later, ", then ")
				if !differ {
					last = soon
				}
				w.after(queryTimeout, soon)
				w.after(time.Hour, last)
			})
		})
	}
}

func TestOneLoopServesEveryUserAndStopsWithTheLast(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		other := registry.Key{Namespace: "other", Service: "web"}
		start := time.Now()
		w.say("192.0.2.1", "")
		w.Track(web, []string{db, db})
		w.Track(api, []string{db})
		w.Track(other, []string{db})
		w.after(moment, "[192.0.2.1]")
		w.say("192.0.2.2", "")
		w.after(ttl-2*moment, "[192.0.2.1]")
		w.after(2*moment, "[192.0.2.2]")
		w.after(ttl, "[192.0.2.2]")
		w.wantCounts(3, 2)
		if got := w.Lookup("other", db).Expires.Time(); !got.Equal(start.Add(3 * ttl)) {
			t.Errorf("expires after %s, want %s", got.Sub(start), 3*ttl)
		}

		w.Track(web, nil)
		w.Track(other, nil)
		w.after(ttl, "[192.0.2.2]")
		w.Track(api, nil)
		w.after(time.Hour, "pending")
		w.wantCounts(4, 2)
		if stats := w.Stats(); stats != (Stats{}) || len(w.namespaces)+len(w.hosts) > 0 {
			t.Errorf("left behind: %+v %v %v", stats, w.namespaces, w.hosts)
		}
	})
}

func TestZeroTTLIsRefreshedOnceASecond(t *testing.T) {
	story(t, func(_ *testing.T, w *world) {
		w.locked(func() { w.ttl = 0 })
		w.say("192.0.2.1", "")
		w.Track(web, []string{db})
		w.after(9*time.Second+moment, "[192.0.2.1]")
		w.wantCounts(10, 1)
	})
}

func TestAddressesOutliveErrorsButNotNXDOMAIN(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		w.say("192.0.2.1", "2001:db8::1")
		w.Track(web, []string{db})
		w.after(moment, "[192.0.2.1 2001:db8::1]")
		w.say("timeout", "timeout")
		w.after(time.Hour, "[192.0.2.1 2001:db8::1]")
		w.say("192.0.2.2", "timeout")
		w.after(maxRetry+queryTimeout+moment, "[192.0.2.2 2001:db8::1]")
		w.say("nxdomain", "timeout")
		w.after(ttl, "[]")
		w.wantLogged("Cannot resolve", 1)
		w.wantLogged("has no address", 1)
		if stats := w.Stats(); stats.Failures == 0 || stats.Names != 1 || stats.Unresolved != 1 {
			t.Errorf("stats %+v", stats)
		}
	})
}

func TestEmptyAnswerIsRetriedQuickly(t *testing.T) {
	story(t, func(_ *testing.T, w *world) {
		w.say("", "")
		w.Track(web, []string{db})
		w.after(moment, "[]")
		w.say("192.0.2.1", "")
		w.after(time.Second, "[192.0.2.1]")
		w.say("nxdomain", "nxdomain")
		w.after(time.Hour, "[]")
		w.say("192.0.2.2", "")
		w.after(maxRetry+moment, "[192.0.2.2]")
	})
}

func TestNameDroppedInMidLookupIsForgotten(t *testing.T) {
	story(t, func(_ *testing.T, w *world) {
		w.Track(web, []string{db})
		w.after(moment, "pending")
		w.Track(web, nil)
		w.after(time.Hour, "pending")
		w.wantCounts(1, 0)
		w.wantLogged("Cannot resolve", 0)
	})
}

func manyHosts(n int) []string {
	hosts := make([]string, n)
	for i := range hosts {
		hosts[i] = fmt.Sprintf("h%d.example.test.", i)
	}
	return hosts
}

func TestNameOverTheLimitWaitsForAPlace(t *testing.T) {
	story(t, func(t *testing.T, w *world) {
		hosts := manyHosts(maxPerNamespace)
		w.say("192.0.2.1", "")
		w.Track(api, hosts)
		w.Track(web, []string{db, "second.example.test."})
		w.Track(registry.Key{Namespace: "other", Service: "web"}, []string{db})
		w.after(time.Second, "over limit")
		if got := describe(w.Lookup("other", db)); got != "[192.0.2.1]" || w.Stats().OverLimit != 2 {
			t.Errorf("in another namespace it is %s; stats %+v", got, w.Stats())
		}
		w.wantLogged("more than 1000 distinct hostnames", 1)

		w.Track(api, hosts[1:])
		w.after(0, "[192.0.2.1]")
		w.locked(func() {
			if w.reported[web] != 1 {
				t.Errorf("Changed got web %d times, want once", w.reported[web])
			}
		})
	})
}

func TestAddressesAndPlacesSurviveAReload(t *testing.T) {
	story(t, func(t *testing.T, old *world) {
		hosts := manyHosts(maxPerNamespace)
		old.say("192.0.2.1", "")
		old.Track(web, []string{db})
		old.Track(api, hosts)
		old.after(time.Second, "[192.0.2.1]")

		w := newWorld(t, old.Resolver)
		w.Track(api, hosts)
		w.Track(web, []string{db})
		w.after(0, "[192.0.2.1]")
		w.Track(api, nil)
		w.after(time.Minute, "[192.0.2.1]")
	})
}

func TestInheritedNameThatNoServiceClaimsIsDropped(t *testing.T) {
	story(t, func(t *testing.T, old *world) {
		old.say("192.0.2.1", "")
		old.Track(web, []string{db})
		old.after(moment, "[192.0.2.1]")
		w := newWorld(t, old.Resolver)
		w.after(keepUnclaimed+moment, "pending")
		if stats := w.Stats(); stats.Names != 0 || stats.Unresolved != 0 {
			t.Errorf("stats %+v", stats)
		}
	})
}

func TestOneEmptyAnswerDoesNotDropTheAddresses(t *testing.T) {
	story(t, func(_ *testing.T, w *world) {
		w.say("192.0.2.1", "")
		w.Track(web, []string{db})
		w.after(moment, "[192.0.2.1]")
		w.say("", "")
		w.after(time.Until(w.Lookup(web.Namespace, db).Expires.Time())+moment, "[192.0.2.1]")
		w.after(minTTL, "[]")
	})
}
