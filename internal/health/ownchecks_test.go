package health

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const checkPeriod = 10 * time.Second

// localNode is a peer whose node has instances of web, each with one check that passes at first.
type localNode struct {
	*world
	regs []registry.Registration
	// down holds the addresses whose check fails, and runs counts our own runs.
	down, runs sync.Map
}

// newLocalNode makes it one of so many nodes, of which the others have so many instances each.
func newLocalNode(t *testing.T, instances, nodes, each int) *localNode {
	t.Helper()
	n := &localNode{}
	n.world = newWorld(t, Options{Rate: 50, Shared: true, LocalNode: "here", RunCheck: n.runCheck}, nil)
	n.regs = n.fleet("a", instances, passing)
	for i := range n.regs {
		reg := &n.regs[i]
		reg.Node, reg.Address = "here", reg.Alloc
		declared := block(reg.Alloc, group, "web", "http", "1")
		declared.Checks[0].Name, declared.Checks[0].Request = "alive", &registry.CheckRequest{Interval: checkPeriod}
		n.declare(reg.Alloc, declared)
	}
	others := registry.RegistrationsOf(n.fleet("other", nodes-1)...)
	for i := range each {
		n.Track(serviceKey(fmt.Sprint("elsewhere-", i)), others, true)
	}
	return n
}

func (n *localNode) runCheck(_ context.Context, request registry.CheckRequest) (bool, error) {
	n.runs.Store(request.Host, true)
	_, isDown := n.down.Load(request.Host)
	return !isDown, nil
}

func (n *localNode) setServersDown(down bool) {
	n.edit(func() {
		for _, reg := range n.regs {
			n.frozen[reg.Alloc] = down
		}
	})
}

func TestChecksAreFollowedWhileNomadsResultsCannotBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newLocalNode(t, 4, 3, 1)
		dies, recovers, staysDown, unknown := n.regs[0], n.regs[1], n.regs[2], n.regs[3]
		n.jobs[unknown.Alloc][0].Checks = append(n.jobs[unknown.Alloc][0].Checks, registry.CheckBlock{Name: "has a variable"})
		for _, reg := range n.regs[1:] {
			n.set(reg.Alloc, failing)
		}
		n.load(n.regs...)
		time.Sleep(time.Hour)
		if _, ran := n.runs.Load(dies.Address); ran {
			t.Error("it ran a check while Nomad's results could be read")
		}

		n.setServersDown(true)
		n.down.Store(dies.Address, true)
		n.down.Store(staysDown.Address, true)
		n.after(10*time.Second, recovers, "served withheld served")
		n.wantDoubt(dies, reasonOwnCheck+", says node here: alive")
		n.wantDoubt(staysDown, "")
		n.down.Delete(dies.Address)
		n.after(checkPeriod+2*idleScan, dies, "served withheld served")
		n.after(time.Hour, staysDown, "served withheld")
		n.wantDoubt(staysDown, reasonOwnCheck)
		n.after(0, unknown, "served withheld")

		n.setServersDown(false) // Nomad's word counts again.
		n.after(interval, recovers, "served withheld served withheld")
		n.wantDoubt(recovers, "")
	})
}

func TestAllPeersTogetherKeepToTheCapAndStillFollowAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes, span = 10_000, 20 * time.Minute
		n := newLocalNode(t, 5, nodes, 5)
		n.load(n.regs...)
		wantRate := func(most float64) {
			t.Helper()
			before := n.Stats().Polls
			time.Sleep(span)
			if rate := nodes * float64(n.Stats().Polls-before) / span.Seconds(); rate == 0 || rate > most {
				t.Errorf("so many peers make %.0f polls a second, want at most %.0f", rate, most)
			}
		}
		time.Sleep(5 * time.Minute)
		wantRate(510)
		if age := n.Stats().OldestResult; age > checkPeriod {
			t.Errorf("results that our own checks bear out count as %s old", age)
		}

		a := n.regs[0]
		n.down.Store(a.Address, true)
		time.Sleep(checkPeriod) // Nomad's own check runs as late as it can.
		n.set(a.Alloc, failing)
		n.after(interval+2*idleScan, a, "served withheld")
		n.wantDoubt(a, "")
		n.down.Delete(a.Address)
		n.set(a.Alloc, passing)
		n.after(checkPeriod+2*idleScan, a, "served withheld served")

		for _, reg := range n.regs { // Our checks are wrong for good.
			n.down.Store(reg.Address, true)
		}
		wantRate(700)
		n.after(0, a, "served withheld served")

		for _, reg := range n.regs { // All want a poll in every interval.
			n.set(reg.Alloc, pending)
		}
		time.Sleep(span)
		wantRate(1010)
	})
}

func TestInALargeClusterJobsAreReadOverAWholeRoundOfPollsAndNotAtTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const allocations, round = 100, 40 * time.Second
		n := newLocalNode(t, allocations, 200, allocations)
		n.load(n.regs...)
		time.Sleep(interval - time.Second)
		n.wantLookups(0)
		time.Sleep(round / 4)
		n.edit(func() {
			if n.lookups == 0 || n.lookups == allocations {
				t.Errorf("%d of %d jobs were read in the first quarter of a round", n.lookups, allocations)
			}
		})
		time.Sleep(round)
		n.wantLookups(allocations)
	})
}

func TestAReadOfAJobThatNoVerdictWaitsForCausesNoPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newLocalNode(t, 10, 3, 1)
		n.load(n.regs...)
		time.Sleep(interval - time.Second)
		n.wantLookups(len(n.regs))
		if polls := n.Stats().Polls; polls != uint64(len(n.regs)) {
			t.Errorf("%d allocations took %d polls", len(n.regs), polls)
		}
	})
}

func TestAFullNodeIsPolledWithinFourSecondsForEachThousandRegistrations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const own, nodes, bound = 200, 4801, 20 * time.Second
		n := newLocalNode(t, own, nodes, 1)
		n.load(n.regs...)
		start := time.Now()
		time.Sleep(2 * time.Minute)
		if gap := n.longestGap(n.regs, start); gap > bound+time.Second { // Its first poll may queue behind the reads of jobs.
			t.Errorf("with %d registrations, an allocation waited %s for its poll", own+nodes-1, gap)
		}
	})
}

func TestRunCheck(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a check went to another address") }))
	defer other.Close()
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch fmt.Sprint(r.Method, " ", r.URL) {
		case "GET /up?full=1":
		case "POST /up":
			if r.Host != "web" || r.Header.Get("X-Key") != "k" || string(body) != "ping" {
				w.WriteHeader(http.StatusBadRequest)
			}
		case "GET /moved":
			http.Redirect(w, r, "/down", http.StatusFound)
		case "GET /away":
			http.Redirect(w, r, other.URL, http.StatusFound)
		case "GET /hangs":
			<-r.Context().Done()
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	plain, secure, closed := httptest.NewServer(handler), httptest.NewTLSServer(handler), httptest.NewServer(handler)
	defer plain.Close()
	defer secure.Close()
	closed.Close()
	type check = registry.CheckRequest
	for _, tc := range []struct {
		server *httptest.Server
		check  check
		want   string
	}{
		{plain, check{}, "passes"},
		{closed, check{}, "fails"},
		{plain, check{Scheme: "http", Path: "/up?full=1"}, "passes"},
		{plain, check{Scheme: "http", Method: "POST", Path: "up", Body: "ping", Header: map[string][]string{"host": {"web"}, "X-Key": {"k"}}}, "passes"},
		{plain, check{Scheme: "http", Path: "/down"}, "fails"},
		{plain, check{Scheme: "http", Path: "/moved"}, "fails"},
		{plain, check{Scheme: "http", Path: "/hangs", Timeout: time.Millisecond}, "fails"},
		{secure, check{Scheme: "https", Path: "/up?full=1", SkipVerify: true}, "passes"},
		{secure, check{Scheme: "https", Path: "/up?full=1"}, "unknown"},
		{plain, check{Scheme: "http", Path: "/away"}, "unknown"},
		{plain, check{Scheme: "http", Path: other.URL}, "unknown"},
		{plain, check{Host: "localhost"}, "unknown"},
	} {
		address := tc.server.Listener.Addr().(*net.TCPAddr)
		tc.check.Host, tc.check.Port, tc.check.Timeout = cmp.Or(tc.check.Host, address.IP.String()), address.Port, cmp.Or(tc.check.Timeout, time.Minute)
		passes, err := RunCheck(t.Context(), tc.check)
		if passes != (tc.want == "passes") || (err != nil) != (tc.want == "unknown") {
			t.Errorf("%+v: got %t and %v, want that it %s", tc.check, passes, err, tc.want)
		}
	}
}
