package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The subtests share twelve peers, and run in order.
func TestPeers(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 1})
	g := startPeerGroup(t, nomad, 12)
	g.probe(t)
	hubs, followers := g.awaitHubs(t, g.peers)

	t.Run("only the hubs read services from Nomad", func(t *testing.T) {
		before := map[*peerProcess]float64{}
		for _, c := range g.peers {
			before[c] = c.nomadRequests(t, "result=ok")
		}
		for range 3 {
			g.expectChangeReaches(t, g.peers)
		}
		for _, c := range g.peers {
			requests := c.nomadRequests(t, "result=ok") - before[c]
			if isHub := slices.Contains(hubs, c); isHub != (requests > 0) {
				t.Errorf("the peer at %v made %v requests, and is a hub: %t", c.listen, requests, isHub)
			}
		}
	})

	t.Run("a follower starts with at most five requests", func(t *testing.T) {
		c := followers[0]
		g.setAsked(false, c)
		c.Stop(t)
		rig.Must(t, os.Remove(filepath.Join(c.Dir, "state")))
		c.Start(t)
		g.setAsked(true, c)
		g.expectChangeReaches(t, g.peers)
		if requests := c.nomadRequests(t); requests > 5 {
			t.Errorf("it made %v", requests)
		}
	})

	t.Run("registrations whose IDs are too long to tell apart reach every peer", func(t *testing.T) {
		job := rig.Job{ID: "long", Services: []rig.Service{{Name: "long", Address: "10.8.0.1", Port: 80}, {Name: "long", Address: "10.8.0.2", Port: 81}}}
		job.Edit = func(job *api.Job) {
			for i, service := range job.TaskGroups[0].Services {
				service.PortLabel = strings.Repeat("0", 9<<10) + fmt.Sprint(80+i)
			}
		}
		nomad.Submit(t, job)
		for _, c := range g.peers {
			c.Await(t, "long.service.nomad", dns.TypeA, "10.8.0.1", "10.8.0.2")
			if dropped := c.Metric(t, peersDropped, "reason=junk"); dropped > 0 {
				t.Errorf("the peer at %v has dropped %v hubs", c.listen, dropped)
			}
		}
		nomad.StopJob(t, job)
	})

	t.Run("the status and the metrics show role, hub and lag", func(t *testing.T) { testPeerStatus(t, g, hubs, followers[1]) })
	t.Run("a reload keeps the connections", func(t *testing.T) { testPeerReload(t, g, hubs[0], followers[1]) })
	t.Run("with the servers down", func(t *testing.T) { testPeerOutage(t, g, followers[2]) })
}

func testPeerStatus(t *testing.T, g *peerGroup, hubs []*peerProcess, follower *peerProcess) {
	status, err := follower.status()
	rig.Must(t, err)
	_, err = time.ParseDuration(status["lag"])
	if err != nil || status["copies"] != "12" {
		t.Errorf("got %v", status)
	}
	follower.AwaitMetric(t, 1, peerRole, "role=follower")
	follower.AwaitMetric(t, 1, "coredns_nomad_peer_hub_info", "hub="+status["hub"])
	follower.AwaitMetric(t, 3, "coredns_nomad_peer_hubs")
	follower.AwaitMetric(t, 12, "coredns_nomad_peer_copies")
	awaitMetricAbove(t, follower.CoreDNS, 0, "coredns_nomad_peer_lag_seconds")
	rig.Eventually(t, func() error {
		var total float64
		for _, hub := range hubs {
			total += hub.Metric(t, "coredns_nomad_peer_followers") * hub.Metric(t, peerRole, "role=hub")
		}
		if total != 9 {
			return fmt.Errorf("the hubs count %v followers", total)
		}
		return nil
	})

	const missing = "coredns_nomad_peer_node_without_copy"
	node := g.nomad.AddClient(t, "dc1")
	job := rig.Job{ID: "elsewhere", Node: node, Services: rig.Instances("elsewhere", 1)}
	g.nomad.Run(t, job)
	hubs[0].AwaitMetric(t, 1, missing, "node="+node.NodeID, "reason=unregistered")
	job.Services = append(job.Services, rig.Service{Name: "dns", Address: "127.0.0.1", Port: rig.Port(t)})
	g.nomad.Run(t, job)
	hubs[0].AwaitMetric(t, 1, missing, "node="+node.NodeID, "reason=silent")
	g.nomad.StopJob(t, job)
	hubs[0].AwaitMetric(t, 0, missing)
	g.awaitHubs(t, g.peers)
}

// peerSockets returns the kernel's numbers for the sockets that a peer has at its
// own address: its listener, and its connections to its hub or its followers.
func peerSockets(t *testing.T, c *peerProcess) (inodes []string) {
	t.Helper()
	table, err := os.ReadFile("/proc/net/tcp")
	rig.Must(t, err)
	ip := c.listen.Addr().As4()
	local := fmt.Sprintf("%02X%02X%02X%02X:", ip[3], ip[2], ip[1], ip[0])
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if strings.HasPrefix(fields[1], local) && holdsSocket(c, fields[9]) {
			inodes = append(inodes, fields[9])
		}
	}
	slices.Sort(inodes)
	return inodes
}

func holdsSocket(c *peerProcess, inode string) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", c.PID()))
	return slices.ContainsFunc(descriptors, func(path string) bool {
		target, _ := os.Readlink(path)
		return target == "socket:["+inode+"]"
	})
}

func testPeerReload(t *testing.T, g *peerGroup, hub, follower *peerProcess) {
	for _, c := range []*peerProcess{hub, follower} {
		before := peerSockets(t, c)
		c.SetCorefile(t, peersCorefile(keyFileLine, "ttl 7"))
		rig.Must(t, c.Reload(t))
		// This load fails only after it has started a group of its own.
		c.SetCorefile(t, peersCorefile(keyFileLine+"\nhubs 4")+fmt.Sprintf(".:%d {\nbind 127.0.0.1\n}\n", g.nomad.Servers[0].HTTPPort))
		if c.Reload(t) == nil {
			t.Fatal("a Corefile with a port that is in use was loaded")
		}
		g.expectChangeReaches(t, g.peers)
		rig.Eventually(t, func() error {
			after := peerSockets(t, c)
			isLost := func(inode string) bool { return !slices.Contains(after, inode) }
			if len(before) < 2 || slices.ContainsFunc(before, isLost) {
				return fmt.Errorf("the peer at %v had the sockets %v, and has %v", c.listen, before, after)
			}
			return nil
		})

		c.SetCorefile(t, peersCorefile(keyFileLine+"\nhubs 3"))
		rig.Must(t, c.Reload(t))
		g.expectChangeReaches(t, g.peers)
		g.awaitHubs(t, g.peers)
	}
}

func testPeerOutage(t *testing.T, g *peerGroup, restarted *peerProcess) {
	awaitFileWith(t, filepath.Join(restarted.Dir, "state"), steadyAddress)
	g.setAsked(false, restarted)
	restarted.Kill(t)
	rest := g.without(restarted)
	missed := g.count(t)
	for _, c := range rest {
		c.Await(t, counterName, dns.TypeA, missed)
		awaitStaleness(t, c.CoreDNS, false)
	}
	hubs, _ := g.awaitHubs(t, rest)
	awaitSameIndex(t, g, hubs)

	g.nomad.Servers[0].Kill(t)
	for _, c := range rest {
		awaitStaleness(t, c.CoreDNS, true)
	}
	_, followers := g.awaitHubs(t, rest)
	for _, c := range followers {
		// The hub's own words, and not that no hub feeds it.
		awaitRemark(t, c.DNS, steadyName, dns.ExtendedErrorCodeStaleAnswer, isUnreachable, steadyAddress)
		least := hubs[0].Metric(t, dataAge)
		age := c.Metric(t, dataAge)
		if most := hubs[0].Metric(t, dataAge); age < least-1 || age > most+1 {
			t.Errorf("a follower's data is %v s old, and a hub's between %v and %v s", age, least, most)
		}
	}

	restarted.Start(t)
	restarted.Await(t, counterName, dns.TypeA, missed)
	restarted.AwaitMetric(t, 1, peerRole, "role=follower")
	g.setAsked(true, restarted)

	g.nomad.Servers[0].Start(t)
	for _, c := range g.peers {
		awaitStaleness(t, c.CoreDNS, false)
	}
	g.awaitHubs(t, g.peers)
}

// awaitSameIndex waits until the peers have listed the services at Nomad's present index.
func awaitSameIndex(t *testing.T, g *peerGroup, peers []*peerProcess) {
	t.Helper()
	_, meta, err := g.nomad.API().Services().List(nil)
	rig.Must(t, err)
	for _, c := range peers {
		awaitExplanation(t, c.CoreDNS, "_status.nomad", nil, fmt.Sprintf(" index=%d ", meta.LastIndex))
	}
}

func TestPeersShareEveryCluster(t *testing.T) {
	t.Parallel()
	nomad, east := rig.StartNomad(t, rig.NomadOptions{}), rig.StartNomad(t, rig.NomadOptions{Region: "east"})
	east.Run(t, webAt("10.2.0.1"))
	g := startPeerGroup(t, nomad, 4, "cluster east {\n address "+east.URL()+"\n}")
	_, followers := g.awaitHubs(t, g.peers)
	follower := followers[0]
	follower.Await(t, webIn("east"), dns.TypeA, "10.2.0.1")
	before := follower.nomadRequests(t, "cluster=east", "result=ok")
	east.Run(t, webAt("10.2.0.2"))
	follower.Await(t, webIn("east"), dns.TypeA, "10.2.0.2")
	if requests := follower.nomadRequests(t, "cluster=east", "result=ok") - before; requests > 0 {
		t.Errorf("the follower made %v requests to the other cluster", requests)
	}

	east.Kill(t)
	awaitClusterState(t, follower.CoreDNS, "east", "stale")
	expectStaleAnswer(t, follower.CoreDNS, webIn("east"), "10.2.0.2")
	g.expectChangeReaches(t, g.peers)
	awaitClusterState(t, follower.CoreDNS, "home", "current")
}

func TestPeersInTwoServerBlocks(t *testing.T) {
	t.Parallel()
	second := func(zone string) string {
		return fmt.Sprintf("%s:%d {\nbind 127.0.0.1\nnomad {\naddress {{.Nomad}}\npeers dns {\nlisten {{.Listen}}\n%s\n}\n}\n}\n", zone, rig.Port(t), keyFileLine)
	}
	c := newPeerGroup(t, rig.StartNomad(t, rig.NomadOptions{}), 1, peersCorefile(keyFileLine)+second("other")).peers[0]
	rig.WriteFile(t, c.Dir, "keys", peerSecret)
	if log := c.StartAndFail(t); !strings.Contains(log, "another block listens for peers at "+c.listen.String()) {
		t.Errorf("got the log:\n%s", log)
	}

	c.SetCorefile(t, peersCorefile(keyFileLine)+second("nomad"))
	c.Start(t)
	c.Await(t, steadyName, dns.TypeA, steadyAddress)
	if sockets := peerSockets(t, c); len(sockets) != 1 {
		t.Errorf("two blocks with equal settings have the sockets %v, want one listener", sockets)
	}
}
