package capture

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
)

func addresses(list string) (all []netip.Addr) {
	for ip := range strings.FieldsSeq(list) {
		all = append(all, netip.MustParseAddr(ip))
	}
	return all
}

var server = netip.MustParseAddrPort("203.0.113.11:53")

// node stands in for the kernel and the servers. The lab holds a Capturer to the real ones.
type node struct {
	sync.Mutex
	rules    *rules
	leased   []netip.Addr
	leaseEnd time.Time
	silent   bool
	// forGood is set if no server will follow.
	forGood bool
	flushes int
	// firewall has the ingresses that it closes, and queried when each was last used.
	firewall map[ingress]bool
	queried  map[ingress]time.Time
	// peers has the resolvers that each captures.
	peers  map[string]string
	logged []string
}

func (n *node) do(change func()) {
	n.Lock()
	defer n.Unlock()
	change()
}

func (n *node) write(r rules) error { n.do(func() { n.rules = &r }); return nil }
func (n *node) intact() (is bool)   { n.do(func() { is = n.rules != nil }); return is }
func (n *node) remove() error       { n.do(func() { n.rules = nil }); return nil }
func (n *node) flushCaches()        { n.do(func() { n.flushes++ }) }
func (n *node) close()              {}

func (n *node) lease(resolvers []netip.Addr, duration time.Duration) error {
	n.do(func() { n.leased, n.leaseEnd = resolvers, time.Now().Add(duration) })
	return nil
}

func (n *node) arrivals() (sent, arrived map[ingress]bool, _ error) {
	sent, arrived = map[ingress]bool{}, map[ingress]bool{}
	n.do(func() {
		for in, when := range n.queried {
			if time.Since(when) < 2*renewInterval {
				sent[in], arrived[in] = true, !n.firewall[in]
			}
		}
	})
	return sent, arrived, nil
}

func (n *node) probe(_ context.Context, asked netip.AddrPort, timeout time.Duration) ([]netip.Addr, error) {
	var resolvers string
	var answers bool
	n.do(func() {
		if resolvers, answers = n.peers[asked.Addr().String()]; asked == server {
			answers = !n.silent
		}
	})
	if !answers {
		time.Sleep(timeout)
		return nil, errors.New("timeout")
	}
	return addresses(resolvers), nil
}

func (n *node) Infof(string, ...any)                {}
func (n *node) Warningf(format string, args ...any) { n.Errorf(format, args...) }
func (n *node) Errorf(format string, args ...any) {
	n.do(func() { n.logged = append(n.logged, fmt.Sprintf(format, args...)) })
}

// destination says where the tasks' queries go.
func (n *node) destination() string {
	n.Lock()
	defer n.Unlock()
	switch {
	case n.rules == nil || !time.Now().Before(n.leaseEnd):
		return "resolver"
	case n.rules.route == toNobody:
		return "nobody"
	}
	return n.rules.target.Addr().String()
}

func (n *node) expect(t *testing.T, after time.Duration, want string) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	if got := n.destination(); got != want {
		t.Errorf("queries go to %s, want %s", got, want)
	}
}

func (n *node) run(t *testing.T, resolvers, peers string) (c *Capturer, stop func()) {
	c = newCapturer(Options{Resolvers: addresses(resolvers), Peers: func() []netip.Addr { return addresses(peers) }, Log: n}, server, n)
	c.probe, c.options.EndsForGood = n.probe, func(context.Context) bool { return n.forGood }
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { c.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return c, stop
}

func (n *node) expectLog(t *testing.T, want string) {
	t.Helper()
	n.do(func() {
		if len(n.logged) != 1 || !strings.Contains(n.logged[0], want) {
			t.Errorf("the log has %q, want one line with %q", n.logged, want)
		}
	})
}

func TestTheLeaseLastsOnlyWhileTheServerAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{silent: true}
		c, _ := n.run(t, "203.0.113.2", "")
		n.expect(t, 5*time.Second, "resolver")
		n.do(func() { n.silent = false })
		n.expect(t, 2*time.Second, "203.0.113.11")
		n.expect(t, time.Hour, "203.0.113.11")

		n.do(func() { n.rules = nil }) // nft flush ruleset
		n.expect(t, renewInterval, "203.0.113.11")

		n.do(func() { n.silent = true })
		n.expect(t, leaseTime, "resolver")
		if n.expect(t, time.Hour, "resolver"); c.Status().State != Off || n.flushes != 1 {
			t.Errorf("the state is %s, after %d flushes", c.Status().State, n.flushes)
		}
		n.expectLog(t, "does not answer at 203.0.113.11:53")
	})
}

func TestAFirewallEndsTheCaptureOfWhatItClosesAndOfNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open, udp, tcp := ingress{"docker0", syscall.IPPROTO_UDP}, ingress{"nomad", syscall.IPPROTO_UDP}, ingress{"nomad", syscall.IPPROTO_TCP}
		n := &node{firewall: map[ingress]bool{udp: true, tcp: true}, queried: map[ingress]time.Time{}}
		c, _ := n.run(t, "203.0.113.2", "")
		expectAfter := func(queries []ingress, blocked ...ingress) {
			t.Helper()
			time.Sleep(time.Second)
			for _, in := range queries {
				n.do(func() { n.queried[in] = time.Now() })
			}
			n.expect(t, 3*renewInterval, "203.0.113.11")
			n.Lock()
			defer n.Unlock()
			if !slices.Equal(n.rules.blocked, blocked) || (c.Status().State == Blocked) != (blocked != nil) {
				t.Errorf("the state is %s with %v, want %v", c.Status().State, n.rules.blocked, blocked)
			}
		}
		for range 100 {
			expectAfter([]ingress{open, udp}, udp)
		}
		n.expectLog(t, `ufw allow in on "nomad" to 203.0.113.11 port 53`)
		expectAfter([]ingress{tcp}, tcp, udp)

		n.do(func() { n.firewall[udp] = false })
		expectAfter([]ingress{udp})
		expectAfter([]ingress{udp, tcp}, tcp)
		expectAfter([]ingress{udp}, tcp)
		time.Sleep(forgetBlockedAfter)
		expectAfter(nil)
	})
}

func TestAServerStandsInForThoseThatHaveJustProbedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer, responder := netip.MustParseAddr("203.0.113.12"), Responder{Resolvers: addresses("203.0.113.2")}
		if _, err := responder.ServeDNS(t.Context(), &test.ResponseWriter{RemoteIP: peer.String()}, new(dns.Msg).SetQuestion(probeName, dns.TypeA)); err != nil {
			t.Fatal(err)
		}
		if time.Sleep(leaseTime); !StandsInFor(peer) || StandsInFor(peer.Next()) {
			t.Error("want the peer, and no other")
		}
		if time.Sleep(leaseTime); StandsInFor(peer) {
			t.Error("it stands in for ever")
		}
	})
}

func TestHandOver(t *testing.T) {
	peers := map[string]string{"203.0.113.13": "203.0.113.3", "203.0.113.14": "203.0.113.2", "203.0.113.15": "127.0.0.1"}
	for name, c := range map[string]struct{ resolvers, peers, want string }{
		"to a peer that answers, and has the same resolvers": {"203.0.113.2", "203.0.113.12 203.0.113.13 203.0.113.14", "203.0.113.14"},
		"with no such peer":           {"203.0.113.2", "203.0.113.12 203.0.113.13", "nobody"},
		"with a resolver on loopback": {"127.0.0.1", "203.0.113.15", "nobody"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := &node{peers: peers}
				capturer, stop := n.run(t, c.resolvers, c.peers)
				n.expect(t, time.Minute, "203.0.113.11")
				stop()
				capturer.HandOver()
				n.expect(t, leaseTime-time.Second, c.want)
				n.expect(t, time.Second, "resolver")
			})
		})
	}
}

func TestAStopForGoodLetsGoAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{forGood: true, peers: map[string]string{"203.0.113.14": "203.0.113.2"}}
		capturer, stop := n.run(t, "203.0.113.2", "203.0.113.14")
		n.expect(t, time.Minute, "203.0.113.11")
		stop()
		capturer.HandOver()
		n.expect(t, 0, "resolver")
	})
}

func TestResolversBehindALocalOneAreNotCaptured(t *testing.T) {
	c := newCapturer(Options{Resolvers: addresses("203.0.113.2 127.0.0.1 203.0.113.3")}, server, &node{})
	if want := addresses("203.0.113.2 127.0.0.1"); !slices.Equal(c.captured, want) {
		t.Errorf("got %v, want %v", c.captured, want)
	}
}

func TestListenersThatCannotCapture(t *testing.T) {
	for listener, want := range map[string]string{"203.0.113.2:53": "which is this server", "127.0.0.1:53": "not on loopback alone", "[2001:db8::1]:53": "IPv4"} {
		_, err := New(Options{Resolvers: addresses("203.0.113.2"), Listeners: []netip.AddrPort{netip.MustParseAddrPort(listener)}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", listener, err, want)
		}
	}
}
