package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	peerSecret   = "first-secret-0123456789abcdef012345"
	peerRole     = "coredns_nomad_peer_role"
	peersDropped = "coredns_nomad_peer_dropped_total"
	counterName  = "counter.service.nomad"
)

// peerProcess is a CoreDNS with the peers option.
type peerProcess struct {
	*rig.CoreDNS
	listen netip.AddrPort
}

// peerGroup is peers that one job registers, each with a loopback address of its own.
type peerGroup struct {
	nomad *rig.Nomad
	peers []*peerProcess

	// mu guards the rest. counted holds the last value of the counter that each peer
	// gave. A peer that is not in it is not asked.
	mu      sync.Mutex
	counted map[*peerProcess]netip.Addr
	counter netip.Addr
}

// peersCorefile has a peers block with these lines, and the other options.
func peersCorefile(keys string, options ...string) string {
	return rig.Corefile(append(options, "explain", "state {{.Dir}}/state", "peers dns {\nlisten {{.Listen}}\n"+keys+"\n}")...)
}

const keyFileLine = "key_file {{.Dir}}/keys"

// newPeerGroup registers so many peers, but starts none.
func newPeerGroup(t *testing.T, nomad *rig.Nomad, count int, corefile string, env ...string) *peerGroup {
	t.Helper()
	g := &peerGroup{nomad: nomad, counted: map[*peerProcess]netip.Addr{}, counter: netip.MustParseAddr("10.7.0.1")}
	registration := rig.Job{ID: "dns", Services: []rig.Service{{Name: "steady", Address: steadyAddress, Port: 80}}}
	for i := range count {
		listen := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 1, byte(i + 1)}), uint16(rig.Port(t)))
		server := rig.NewCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: corefile, Env: env, Vars: map[string]string{"Listen": listen.String()}})
		g.peers = append(g.peers, &peerProcess{server, listen})
		registration.Services = append(registration.Services, rig.Service{Name: "dns", Address: listen.Addr().String(), Port: int(listen.Port())})
	}
	nomad.Run(t, registration, g.counterJob())
	return g
}

// startPeerGroup starts so many peers with a key file, and waits until three are the hubs.
func startPeerGroup(t *testing.T, nomad *rig.Nomad, count int, options ...string) *peerGroup {
	t.Helper()
	g := newPeerGroup(t, nomad, count, peersCorefile(keyFileLine, options...))
	for _, c := range g.peers {
		rig.WriteFile(t, c.Dir, "keys", peerSecret+"\n")
	}
	g.startAll(t)
	return g
}

func (g *peerGroup) startAll(t *testing.T) {
	t.Helper()
	for _, c := range g.peers {
		c.Process.Start(t)
	}
	for _, c := range g.peers {
		c.WaitForReady(t)
	}
	g.awaitHubs(t, g.peers)
}

// status returns the fields of the peer's line in _status.
func (c *peerProcess) status() (map[string]string, error) {
	reply, err := c.Lookup("_status.nomad", dns.TypeTXT)
	if err != nil {
		return nil, err
	}
	for _, line := range rig.Outcome(reply) {
		rest, found := strings.CutPrefix(strings.Trim(line, `"`), "peers ")
		if found {
			fields := map[string]string{}
			for field := range strings.FieldsSeq(rest) {
				name, value, _ := strings.Cut(field, "=")
				fields[name] = value
			}
			return fields, nil
		}
	}
	return nil, fmt.Errorf("no line on the peers in %v", reply)
}

// awaitHubs waits until readRoles succeeds.
func (g *peerGroup) awaitHubs(t *testing.T, among []*peerProcess) (hubs, followers []*peerProcess) {
	t.Helper()
	rig.Eventually(t, func() (err error) {
		hubs, followers, err = readRoles(among)
		return err
	})
	return hubs, followers
}

// readRoles fails unless three of these peers are hubs that know each other, and the others follow them.
func readRoles(among []*peerProcess) (hubs, followers []*peerProcess, err error) {
	var followed []string
	for _, c := range among {
		status, err := c.status()
		switch {
		case err != nil:
			return nil, nil, err
		case status["role"] == "hub" && status["hubs"] == "3":
			hubs = append(hubs, c)
		case status["role"] == "follower" && status["hubs"] == "3":
			followers, followed = append(followers, c), append(followed, status["hub"])
		default:
			return nil, nil, fmt.Errorf("the peer at %v has %v", c.listen, status)
		}
	}
	isNoHub := func(address string) bool {
		return !slices.ContainsFunc(hubs, func(hub *peerProcess) bool { return hub.listen.String() == address })
	}
	if len(hubs) != 3 || slices.ContainsFunc(followed, isNoHub) {
		return nil, nil, fmt.Errorf("there are %d hubs, and the others follow %v", len(hubs), followed)
	}
	return hubs, followers, nil
}

func (g *peerGroup) without(some ...*peerProcess) []*peerProcess {
	return slices.DeleteFunc(slices.Clone(g.peers), func(c *peerProcess) bool { return slices.Contains(some, c) })
}

func (g *peerGroup) counterJob() rig.Job {
	return rig.Job{ID: "counter", Services: []rig.Service{{Name: "counter", Address: g.counter.String(), Port: 80}}}
}

// count gives the service counter its next address, and returns that.
func (g *peerGroup) count(t *testing.T) string {
	t.Helper()
	g.mu.Lock()
	g.counter = g.counter.Next()
	job := g.counterJob()
	g.mu.Unlock()
	g.nomad.Submit(t, job)
	return job.Services[0].Address
}

// expectChangeReaches makes a change, and waits until these peers answer with it.
func (g *peerGroup) expectChangeReaches(t *testing.T, peers []*peerProcess) {
	t.Helper()
	address := g.count(t)
	for _, c := range peers {
		c.Await(t, counterName, dns.TypeA, address)
	}
}

// probe asks the peers in turn, and fails t for a wrong answer or a counter that goes back.
func (g *peerGroup) probe(t *testing.T) {
	t.Helper()
	g.setAsked(true, g.peers...)
	turn := 0
	rig.Probe(t, func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		turn++
		c := g.peers[turn%len(g.peers)]
		last, isAsked := g.counted[c]
		if !isAsked {
			return nil
		}
		reply, err := c.Lookup(counterName, dns.TypeA)
		if err != nil {
			return err
		}
		got, err := netip.ParseAddr(strings.Join(rig.Outcome(reply), " "))
		if err != nil || got.Less(last) || g.counter.Less(got) {
			return fmt.Errorf("the peer at %v answers %q after %v", c.listen, rig.Outcome(reply), last)
		}
		g.counted[c] = got
		return c.Check(steadyName, dns.TypeA, steadyAddress)
	})
}

func (g *peerGroup) setAsked(asked bool, peers ...*peerProcess) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range peers {
		delete(g.counted, c)
		if asked {
			g.counted[c] = netip.IPv4Unspecified()
		}
	}
}

// nomadRequests counts all that the peer has asked Nomad, or with an endpoint only that.
func (c *peerProcess) nomadRequests(t *testing.T, labels ...string) float64 {
	t.Helper()
	return c.Metric(t, "coredns_nomad_api_requests_total", labels...)
}
