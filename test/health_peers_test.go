package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// pollLog is what passes through proxies in front of Nomad's agents.
type pollLog struct {
	mu sync.Mutex
	// polls counts them by allocation, and then by the name of the proxy.
	polls map[string]map[string]int
}

// proxy returns a URL that leads to the agent.
func (l *pollLog) proxy(t *testing.T, name string, agent *rig.Agent) string {
	t.Helper()
	target, err := url.Parse(agent.URL)
	rig.Must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval = -1
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if rest, isPoll := strings.CutPrefix(r.URL.Path, "/v1/client/allocation/"); isPoll {
			l.add(strings.TrimSuffix(rest, "/checks"), name)
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

func (l *pollLog) add(alloc, proxy string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.polls[alloc] == nil {
		l.polls[alloc] = map[string]int{}
	}
	l.polls[alloc][proxy]++
}

// awaitPollers waits until, from some moment on, each allocation has been polled
// three times through its proxy and never through another.
func (l *pollLog) awaitPollers(t *testing.T, want map[string]string) {
	t.Helper()
	rig.Eventually(t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for alloc, proxy := range want {
			seen := l.polls[alloc]
			if len(seen) > 1 || len(seen) == 1 && seen[proxy] == 0 {
				clear(l.polls)
			}
			if seen[proxy] < 3 || len(seen) > 1 {
				return fmt.Errorf("allocation %s is polled through %v, want only %s", alloc, seen, proxy)
			}
		}
		return nil
	})
}

// healthSite is four nodes that each run one instance of web. The first three have
// a server, of which one is the hub.
type healthSite struct {
	*peerGroup
	log      pollLog
	backends []*checkedBackend
	// pollers names, by allocation, the proxy that its polls must take.
	pollers   map[string]string
	allocs    []string
	hub       int
	token     string
	corefiles []string
}

const (
	siteInterval    = time.Second
	siteWeb         = "web.service.nomad"
	nodeWithoutPeer = 3
)

func startHealthSite(t *testing.T) *healthSite {
	t.Helper()
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 4, ACL: true, ServerHCL: `server { heartbeat_grace = "5m" }`})
	nomad.SetPolicy(t, "dns", rig.ReadJobsEverywhere)
	s := &healthSite{log: pollLog{polls: map[string]map[string]int{}}, pollers: map[string]string{}, token: nomad.CreateToken(t, "dns").SecretID}
	s.peerGroup = newPeerGroup(t, nomad, nodeWithoutPeer, "")
	nomad.StopJob(t, rig.Job{ID: "dns"}) // Each peer registers on its own node instead.
	for i, node := range nomad.Clients {
		s.backends = append(s.backends, startCheckedBackend(t, i+1, true))
		job := rig.Job{ID: fmt.Sprint("web-", i), Node: node, Services: []rig.Service{s.backends[i].service("web")}}
		job.Services[0].Checks[0].Name = "says \"ok\" \\ é"
		if i < len(s.peers) {
			listen := s.peers[i].listen
			job.Services = append(job.Services, rig.Service{Name: "dns", Address: listen.Addr().String(), Port: int(listen.Port())})
		}
		nomad.Run(t, job)
		s.allocs = append(s.allocs, nomad.Registrations(t, job)[0].AllocID)
	}
	for i, c := range s.peers {
		node := nomad.Clients[i]
		s.pollers[s.allocs[i]] = fmt.Sprint("agent ", i)
		rig.WriteFile(t, c.Dir, "keys", peerSecret)
		rig.WriteFile(t, c.Dir, "token", s.token)
		s.corefiles = append(s.corefiles, peersCorefile(keyFileLine+"\nhubs 1",
			"address "+s.log.proxy(t, fmt.Sprint("servers ", i), nomad.Servers[0]), "token "+s.token, "health "+siteInterval.String(),
			fmt.Sprintf("local_node %s {\naddress %s\ntoken_file {{.Dir}}/token\n}", node.NodeID, s.log.proxy(t, s.pollers[s.allocs[i]], node))))
		c.SetCorefile(t, s.corefiles[i])
		c.Process.Start(t)
	}
	t.Cleanup(func() { // before the proxies, which wait for their requests
		for _, c := range s.peers {
			c.Kill(t)
		}
	})
	rig.Eventually(t, func() error {
		var roles []string
		for _, c := range s.peers {
			status, err := c.status()
			if err != nil {
				return err
			}
			roles = append(roles, status["role"])
		}
		s.hub = slices.Index(roles, "hub")
		if !slices.Equal(slices.Sorted(slices.Values(roles)), []string{"follower", "follower", "hub"}) {
			return fmt.Errorf("the roles are %v", roles)
		}
		return nil
	})
	s.pollers[s.allocs[nodeWithoutPeer]] = fmt.Sprint("servers ", s.hub)
	return s
}

// passing returns the addresses of the backends that pass.
func (s *healthSite) passing() (addresses []string) {
	for _, backend := range s.backends {
		if backend.passing.Load() {
			addresses = append(addresses, backend.ip)
		}
	}
	return addresses
}

// setPassing changes the result of a node's check, and waits until the peers agree with it.
func (s *healthSite) setPassing(t *testing.T, node int, passing bool, peers ...*peerProcess) {
	t.Helper()
	s.backends[node].passing.Store(passing)
	for _, c := range peers {
		c.Await(t, siteWeb, dns.TypeA, s.passing()...)
	}
}

func (s *healthSite) awaitVerdictBy(t *testing.T, c *peerProcess, node int) {
	t.Helper()
	awaitWhy(t, c.CoreDNS, siteWeb, fmt.Sprintf("withheld: a check is failing, says node %s: says 'ok' ? ?", s.nomad.Clients[node].NodeID))
}

func TestHealthAmongPeers(t *testing.T) {
	t.Parallel()
	s := startHealthSite(t)
	one, other := (s.hub+1)%len(s.peers), (s.hub+2)%len(s.peers)

	t.Run("each allocation is polled by its own node alone", func(t *testing.T) {
		s.log.awaitPollers(t, s.pollers)
		s.setPassing(t, one, false, s.peers...)
		s.awaitVerdictBy(t, s.peers[other], one)
		s.setPassing(t, one, true, s.peers...)
	})

	t.Run("a node with no server is covered", func(t *testing.T) {
		s.setPassing(t, nodeWithoutPeer, false, s.peers...)
		s.awaitVerdictBy(t, s.peers[other], s.hub)
		s.setPassing(t, nodeWithoutPeer, true, s.peers...)
	})

	t.Run("a new instance that fails appears nowhere", func(t *testing.T) {
		bad := startCheckedBackend(t, 9, false)
		bad.neverServed(t, s.peers[s.hub].CoreDNS, "doomed.service.nomad")
		probe := bad.neverServed(t, s.peers[other].CoreDNS, "doomed.service.nomad")
		plain := rig.Service{Name: "plain", Address: "10.0.0.1", Port: 80}
		s.nomad.Run(t, rig.Job{ID: "doomed", Node: s.nomad.Clients[one], Services: []rig.Service{bad.service("doomed"), plain}})
		s.peers[other].Await(t, "plain.service.nomad", dns.TypeA, plain.Address)
		awaitWhy(t, s.peers[other].CoreDNS, "doomed.service.nomad", "a check is failing")
		probe.WaitForMore(t, threePolls/3)
	})

	t.Run("a verdict outlasts its server and reloads", func(t *testing.T) {
		s.setPassing(t, one, false, s.peers...)
		probe := s.peers[other].Probe(t, siteWeb, dns.TypeA, s.passing()...)
		s.peers[one].Kill(t)
		s.awaitVerdictBy(t, s.peers[other], s.hub)
		covered := maps.Clone(s.pollers)
		covered[s.allocs[one]] = fmt.Sprint("servers ", s.hub)
		s.log.awaitPollers(t, covered)

		s.peers[one].Start(t)
		s.awaitVerdictBy(t, s.peers[other], one)
		for _, i := range []int{other, s.hub, one} {
			// Another rate makes a new poller.
			s.peers[i].SetCorefile(t, strings.Replace(s.corefiles[i], "health 1s", "health 1s 60", 1))
			rig.Must(t, s.peers[i].Reload(t))
			probe.WaitForMore(t, threePolls/3)
		}
		s.log.awaitPollers(t, s.pollers)
		probe.Stop()
		s.setPassing(t, one, true, s.peers...)
	})

	t.Run("a server with no secret polls only its own node", func(t *testing.T) {
		s.setPassing(t, one, false, s.peers...)
		want := slices.DeleteFunc(append(s.passing(), s.backends[one].ip), func(ip string) bool { return ip == s.backends[nodeWithoutPeer].ip })
		s.setPassing(t, nodeWithoutPeer, false, s.peers...)
		alone := rig.Serve(t, s.nomad, quickHealth, "token "+s.token, "local_node "+s.nomad.Clients[nodeWithoutPeer].NodeID,
			"peers dns {\nkey_variable forbidden\n}")
		alone.Await(t, siteWeb, dns.TypeA, want...)
		probe := alone.Probe(t, siteWeb, dns.TypeA, want...)
		probe.WaitForMore(t, 2*threePolls)
		probe.Stop()
		s.backends[one].passing.Store(true)
		s.setPassing(t, nodeWithoutPeer, true, s.peers...)
	})

	t.Run("a node that falls silent leaves, and returns", func(t *testing.T) {
		rest := slices.DeleteFunc(s.passing(), func(ip string) bool { return ip == s.backends[one].ip })
		s.nomad.Clients[one].Freeze(t)
		s.peers[one].Freeze(t)
		began := time.Now()
		s.peers[other].Await(t, siteWeb, dns.TypeA, rest...)
		t.Logf("withheld after %s", time.Since(began))
		awaitWhy(t, s.peers[other].CoreDNS, siteWeb, "its node does not answer")
		s.nomad.Clients[one].Thaw(t)
		s.peers[one].Thaw(t)
		s.setPassing(t, one, true, s.peers...)
	})

	t.Run("verdicts flow with the servers down", func(t *testing.T) {
		s.nomad.Servers[0].Kill(t)
		for _, node := range []int{one, s.hub, other} {
			s.setPassing(t, node, false, s.peers...)
			s.setPassing(t, node, true, s.peers...)
		}
	})
}
