package cache

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnstest"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// story is a cache in front of an upstream that does as it is told.
type story struct {
	*testing.T
	cache *handler

	mu    sync.Mutex
	says  string
	delay time.Duration
}

func tell(t *testing.T, name string, steps func(*story)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			account := memory.Open(memory.Cache, 1<<20, nil)
			defer account.Close()
			s := &story{T: t}
			s.cache = &handler{next: plugin.HandlerFunc(s.upstream), replies: newStore(account)}
			steps(s)
			time.Sleep(time.Minute) // for the queries that the upstream still has
		})
	})
}

// from sets the upstream's reply: "silence", "truncated", "lame", an rcode with an optional "+SOA", or "TTL ADDRESS".
func (s *story) from(delay time.Duration, says string) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delay, s.says = delay, says
}

func (s *story) upstream(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	s.mu.Lock()
	says, delay := s.says, s.delay
	s.mu.Unlock()
	time.Sleep(delay)
	reply := new(dns.Msg).SetReply(r).SetEdns0(4096, false)
	reply.RecursionAvailable = says != "lame"
	code, hasSOA := strings.CutSuffix(says, "+SOA")
	if hasSOA {
		reply.Ns = []dns.RR{test.SOA("test. 300 SOA ns.test. admin.test. 1 60 60 600 10")}
	}
	switch rcode, isCode := dns.StringToRcode[code]; {
	case says == "silence":
		return dns.RcodeServerFailure, errors.New("timeout")
	case says == "truncated":
		reply.Truncated = true
	case isCode || says == "lame":
		reply.Rcode = rcode
	default:
		reply.Answer = []dns.RR{test.A(r.Question[0].Name + " " + strings.Replace(says, " ", " A ", 1))}
	}
	return 0, w.WriteMsg(reply)
}

// expect asks, and compares "REPLY[ stale] after TIME".
func (s *story) expect(want string, edits ...func(*dns.Msg)) {
	s.Helper()
	query := new(dns.Msg).SetQuestion("db.test.", dns.TypeA).SetEdns0(1232, false)
	for _, edit := range edits {
		edit(query)
	}
	w := dnstest.NewRecorder(&test.ResponseWriter{})
	rcode, _ := s.cache.ServeDNS(s.Context(), w, query)
	got := dns.RcodeToString[rcode]
	if reply := w.Msg; reply != nil {
		if reply.Id != query.Id || reply.Question[0] != query.Question[0] {
			s.Errorf("the reply is to another query:\n%v", reply)
		}
		got = dns.RcodeToString[reply.Rcode]
		if len(reply.Answer) > 0 {
			got = fmt.Sprint(reply.Answer[0].Header().Ttl, " ", dns.Field(reply.Answer[0], 1))
		}
		if reply.Truncated {
			got = "truncated"
		}
		if opt := reply.IsEdns0(); opt != nil && len(opt.Option) > 0 {
			got += " stale"
		}
	}
	if got = fmt.Sprint(got, " after ", time.Since(w.Start)); got != want {
		s.Errorf("got %q, want %q", got, want)
	}
}

func TestAHealthyUpstream(t *testing.T) {
	tell(t, "is asked again when the TTL ends, or after 30 s", func(s *story) {
		s.from(time.Millisecond, "300 192.0.2.1")
		s.expect("300 192.0.2.1 after 1ms")
		s.from(time.Millisecond, "2 192.0.2.2")
		time.Sleep(29 * time.Second)
		s.expect("271 192.0.2.1 after 0s", func(m *dns.Msg) { m.Question[0].Name = "DB.Test." })
		time.Sleep(time.Second)
		s.expect("2 192.0.2.2 after 1ms")
		s.from(time.Millisecond, "2 192.0.2.3")
		time.Sleep(2 * time.Second)
		s.expect("2 192.0.2.3 after 1ms")
	})
	tell(t, "gives each of many clients the new address", func(s *story) {
		s.from(100*time.Millisecond, "5 192.0.2.1")
		s.expect("5 192.0.2.1 after 100ms")
		s.from(100*time.Millisecond, "5 192.0.2.2")
		time.Sleep(time.Minute)
		var clients sync.WaitGroup
		for range 10 {
			clients.Go(func() { s.expect("5 192.0.2.2 after 100ms") })
		}
		clients.Wait()
	})
	tell(t, "has its denial kept for the SOA's minimum, and not at all without one", func(s *story) {
		s.from(time.Millisecond, "NOERROR+SOA")
		s.expect("NOERROR after 1ms")
		s.from(time.Millisecond, "NOERROR")
		time.Sleep(9 * time.Second)
		s.expect("NOERROR after 0s")
		time.Sleep(time.Second)
		s.expect("NOERROR after 1ms")
		s.expect("NOERROR after 1ms")
	})
	tell(t, "is asked again 5 s after NXDOMAIN", func(s *story) {
		s.from(0, "NXDOMAIN+SOA")
		s.expect("NXDOMAIN after 0s")
		s.from(0, "9 192.0.2.1")
		time.Sleep(4 * time.Second)
		s.expect("NXDOMAIN after 0s")
		time.Sleep(time.Second)
		s.expect("9 192.0.2.1 after 0s")
	})
	for _, says := range []string{"SERVFAIL", "REFUSED", "truncated", "0 192.0.2.1"} {
		tell(t, "is asked again at once after "+says, func(s *story) {
			s.from(time.Millisecond, says)
			s.expect(says + " after 1ms")
			s.expect(says + " after 1ms")
		})
	}
	for name, edit := range map[string]func(*dns.Msg){
		"DO":       func(m *dns.Msg) { m.IsEdns0().SetDo() },
		"CD":       func(m *dns.Msg) { m.CheckingDisabled = true },
		"no RD":    func(m *dns.Msg) { m.RecursionDesired = false },
		"a class":  func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS },
		"a subnet": func(m *dns.Msg) { m.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET}} },
	} {
		tell(t, "answers a query with "+name+" apart", func(s *story) {
			s.from(0, "9 192.0.2.1")
			s.expect("9 192.0.2.1 after 0s", edit)
			s.from(0, "9 192.0.2.2")
			s.expect("9 192.0.2.2 after 0s")
		})
	}
}

func TestAFailingUpstream(t *testing.T) {
	for first, old := range map[string]string{"5 192.0.2.1": "5 192.0.2.1", "NXDOMAIN+SOA": "NXDOMAIN", "NOERROR": "NOERROR"} {
		tell(t, "is stood in for after "+first, func(s *story) {
			s.from(0, first)
			s.expect(old + " after 0s")
			time.Sleep(time.Minute)
			s.from(8*time.Second, "silence")
			s.expect(old + " stale after 1.8s")
			s.expect(old + " stale after 0s")
			s.from(0, "7 192.0.2.2")
			s.expect(old + " stale after 0s")
			synctest.Wait()
			s.expect("7 192.0.2.2 after 0s")
		})
	}
	for _, says := range []string{"SERVFAIL", "REFUSED", "silence", "lame"} {
		tell(t, "is stood in for during an hour of "+says, func(s *story) {
			s.from(0, "300 192.0.2.1")
			s.expect("300 192.0.2.1 after 0s")
			s.from(0, says)
			time.Sleep(time.Hour)
			s.expect("5 192.0.2.1 stale after 0s")
			time.Sleep(time.Minute)
			s.expect(strings.NewReplacer("silence", "SERVFAIL", "lame", "NOERROR").Replace(says) + " after 0s")
		})
	}
	tell(t, "is stood in for with its last word", func(s *story) {
		for _, says := range []string{"NXDOMAIN", "5 192.0.2.1", "NXDOMAIN", "5 192.0.2.2"} {
			s.from(0, says)
			s.expect(says + " after 0s")
			s.from(0, "SERVFAIL")
			time.Sleep(time.Minute)
			s.expect(says + " stale after 0s")
			time.Sleep(time.Minute)
		}
	})
}

func TestTheStoreKeepsWithinItsBytesAndKeepsWhatIsAskedFor(t *testing.T) {
	const limit = 4 << 20
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, records := range []int{1, 3000} {
		account := memory.Open(memory.Cache, limit, nil)
		defer account.Close()
		reply := new(dns.Msg).SetQuestion("db.test.", dns.TypeA)
		for range records {
			reply.Answer = append(reply.Answer, test.A("db.test. 5 A 192.0.2.1"))
		}
		s, popular, before := newStore(account), key{name: "popular."}, heap()
		s.set(popular, newEntry(reply))
		// It ends when both generations are full, after they have been dropped several times.
		for i := 0; i < 50_000/records+200 || s.recentBytes+s.olderBytes < limit*19/20; i++ {
			s.set(key{name: fmt.Sprintf("n%09d.test.", i)}, newEntry(reply))
			if s.get(popular) == nil {
				t.Fatalf("the popular name was dropped after %d others", i)
			}
		}
		if grown := heap() - before; grown > limit || grown < limit/2 {
			t.Errorf("with %d records in each reply, the store holds %d bytes of %d", records, grown, limit)
		}
		runtime.KeepAlive(s)
	}
}

func TestOneClientsReplyDoesNotShapeTheNext(t *testing.T) {
	reply := new(dns.Msg).SetQuestion("db.test.", dns.TypeA)
	for i := range 100 {
		reply.Answer = append(reply.Answer, test.A(fmt.Sprint("db.test. 300 A 192.0.2.", i)))
	}
	reply.Extra = []dns.RR{test.A("ns.test. 300 A 192.0.2.1")}
	held, query := newEntry(reply), new(dns.Msg).SetQuestion("db.test.", dns.TypeA)
	first := held.current(query, 0).SetEdns0(dns.MinMsgSize, false)
	first.Truncate(dns.MinMsgSize)
	if next := held.current(query, 0); !first.Truncated || next.Truncated || len(next.Answer) != 100 || next.IsEdns0() != nil || len(next.Extra) != 1 {
		t.Errorf("got\n%v", next)
	}
}
