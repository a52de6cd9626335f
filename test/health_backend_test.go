package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// checkOutput is what a checkedBackend says, and so what Nomad keeps as a check's output.
const checkOutput = "private-check-output"

// checkedBackend is an HTTP server for Nomad's checks to reach.
type checkedBackend struct {
	ip   string
	port int

	passing atomic.Bool
	// paused keeps checks waiting for their reply while it is locked.
	paused sync.RWMutex
	// changedAt is when a check first got the current status, in Unix nanoseconds.
	changedAt  atomic.Int64
	lastStatus atomic.Bool
}

// startCheckedBackend listens on 127.0.7.<host>.
func startCheckedBackend(t rig.T, host int, passing bool) *checkedBackend {
	t.Helper()
	b := &checkedBackend{ip: fmt.Sprint("127.0.7.", host)}
	b.passing.Store(passing)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(b.ip)})
	rig.Must(t, err)
	b.port = listener.Addr().(*net.TCPAddr).Port
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: b}}
	server.Start()
	t.Cleanup(server.Close)
	return b
}

func (b *checkedBackend) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	b.paused.RLock()
	defer b.paused.RUnlock()
	passing := b.passing.Load()
	if b.lastStatus.Swap(passing) != passing {
		b.changedAt.Store(time.Now().UnixNano())
	}
	if !passing {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprint(w, checkOutput)
}

func (b *checkedBackend) service(name string, tags ...string) rig.Service {
	return rig.Service{Name: name, Address: b.ip, Port: b.port, Tags: tags, Checks: rig.HTTPCheck("/")}
}

func (b *checkedBackend) addrName() string {
	return fmt.Sprintf("%s-%d.addr.nomad", strings.ReplaceAll(b.ip, ".", "-"), b.port)
}

// neverServed fails t if the backend's address is ever in the answer for a name.
func (b *checkedBackend) neverServed(t rig.T, server *rig.CoreDNS, name string) *rig.Prober {
	t.Helper()
	return rig.Probe(t, func() error {
		reply, err := server.Lookup(name, dns.TypeA)
		if err == nil && slices.Contains(rig.Outcome(reply), b.ip) {
			return fmt.Errorf("%s answers with %s", name, b.ip)
		}
		return err
	})
}

// awaitCheckStatus waits until each allocation of a job has checks, all with that status.
func awaitCheckStatus(t rig.T, nomad *rig.Nomad, job rig.Job, status string) {
	t.Helper()
	for _, registration := range nomad.Registrations(t, job) {
		rig.Eventually(t, func() error {
			results, err := nomad.API().Allocations().Checks(registration.AllocID, nil)
			if err != nil || len(results) == 0 {
				return fmt.Errorf("no check results: %w", err)
			}
			for _, result := range results {
				if result.Status != status {
					return fmt.Errorf("check %s is %s, want %s", result.Check, result.Status, status)
				}
			}
			return nil
		})
	}
}

// awaitWhy waits until the explanation of a name holds the text.
func awaitWhy(t rig.T, server *rig.CoreDNS, name, text string) {
	t.Helper()
	rig.Eventually(t, func() error {
		reply, err := server.Lookup("_why."+name, dns.TypeTXT)
		if err != nil {
			return err
		}
		for _, record := range reply.Answer {
			if strings.Contains(strings.Join(record.(*dns.TXT).Txt, ""), text) {
				return nil
			}
		}
		return fmt.Errorf("no %q in %v", text, reply.Answer)
	})
}
