package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const otherPeerSecret = "other-secret-0123456789abcdef012345"

// expectNoSecret looks wherever a peer writes or shows anything.
func expectNoSecret(t *testing.T, peers []*peerProcess, secrets ...string) {
	t.Helper()
	for _, c := range peers {
		metrics, err := rig.Get("http://" + rig.Loopback(c.MetricsPort) + "/metrics")
		rig.Must(t, err)
		places := map[string]string{
			"log": c.Log(), "metrics": metrics, "state file": awaitFileWith(t, filepath.Join(c.Dir, "state"), steadyAddress),
			"status": c.Query(t, "_status.nomad", dns.TypeTXT).String(), "explanation": c.Query(t, "_why."+steadyName, dns.TypeTXT).String(),
		}
		for place, text := range places {
			for _, hidden := range secrets {
				if strings.Contains(text, hidden) {
					t.Errorf("the %s of the peer at %v has a secret", place, c.listen)
				}
			}
		}
	}
}

func TestPeersWithAKeyFile(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	g := startPeerGroup(t, nomad, 5)
	g.probe(t)
	hubs, followers := g.awaitHubs(t, g.peers)

	t.Run("a faulty peer is dropped", func(t *testing.T) {
		testFaultyPeers(t, hubs[0])
		g.expectChangeReaches(t, g.peers)
	})

	t.Run("rotation loses no answer", func(t *testing.T) {
		// As an editor on Windows would save them.
		for _, keys := range []string{"\ufeff" + otherPeerSecret + "\r\n" + peerSecret + "\r\n", otherPeerSecret} {
			for _, c := range g.peers {
				rig.WriteFile(t, c.Dir, "keys", keys)
			}
			for _, c := range g.peers {
				c.WaitForLog(t, fmt.Sprint("secrets have changed: there are now ", len(strings.Fields(keys))))
			}
			g.expectChangeReaches(t, g.peers)
		}
		g.awaitHubs(t, g.peers)
	})

	t.Run("a peer with the wrong secret reads nothing", func(t *testing.T) {
		stranger := followers[0]
		g.setAsked(false, stranger)
		stranger.Stop(t)
		// It knows its peers from its state file, and can learn of a change only from them.
		rig.WriteFile(t, stranger.Dir, "keys", peerSecret)
		rest, old := g.without(stranger), g.counter.String()
		g.expectChangeReaches(t, rest)
		nomad.Servers[0].Freeze(t)
		defer nomad.Servers[0].Thaw(t)

		stranger.Start(t)
		stranger.WaitForLog(t, "Dropped the peer at", "share no secret")
		awaitMetricAbove(t, hubs[0].CoreDNS, 0, peersDropped, "reason=secret")
		stranger.AwaitMetric(t, 1, peerRole, "role=alone")
		stranger.Expect(t, counterName, dns.TypeA, old)

		rig.WriteFile(t, stranger.Dir, "keys", otherPeerSecret)
		stranger.Await(t, counterName, dns.TypeA, g.counter.String())
	})

	expectNoSecret(t, g.peers, peerSecret, otherPeerSecret)
}

func peerRing(t *testing.T) *secret.Ring {
	t.Helper()
	var ring secret.Ring
	rig.Must(t, ring.Set([]string{peerSecret}))
	return &ring
}

// callPeer opens a stream to a peer, as one that has the secret.
func callPeer(t *testing.T, c *peerProcess) wire.Feed {
	t.Helper()
	ring := peerRing(t)
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		plain, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		return ring.Client(ctx, plain)
	}
	conn, err := grpc.NewClient("passthrough:///"+c.listen.String(), grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	feed, err := wire.Follow(t.Context(), conn)
	rig.Must(t, err)
	return feed
}

func testFaultyPeers(t *testing.T, hub *peerProcess) {
	_, err := rig.Get("http://" + hub.listen.String())
	if err == nil {
		t.Error("the hub has answered plain HTTP")
	}
	hub.WaitForLog(t, "Dropped the peer at", "does not speak TLS")

	silent := callPeer(t, hub)
	for reason, message := range map[string]any{
		"version":   &wire.Upstream{Hello: &wire.Hello{Version: wire.Version + 1}},
		"selection": &wire.Upstream{Hello: &wire.Hello{Version: wire.Version}},
		"junk":      wire.Encoded("\xff\xff\xff"),
		"too_much":  make(wire.Encoded, wire.MaxUpstream+1),
	} {
		before, feed := hub.Metric(t, peersDropped, "reason="+reason), callPeer(t, hub)
		_ = feed.SendMsg(message)
		got, err := feed.Recv()
		if err == nil {
			t.Errorf("for the fault %s, the hub sent %v", reason, got)
		}
		awaitMetricAbove(t, hub.CoreDNS, before, peersDropped, "reason="+reason)
	}
	_, err = silent.Recv()
	if err == nil {
		t.Error("the hub has answered a peer that said nothing")
	}
	for _, words := range []string{"speaks version 2 of the protocol", "differ in their clusters", "a message is too large", "sent nothing for 6s"} {
		hub.WaitForLog(t, "Dropped the peer at", words)
	}
}

// helloCatcher is a peer that knows of no hub, and keeps the first hello that it gets.
type helloCatcher chan *wire.Hello

func (c helloCatcher) Describe(_ context.Context, hello *wire.Hello) (*wire.Roster, error) {
	select {
	case c <- hello:
	default:
	}
	return &wire.Roster{}, nil
}

func (helloCatcher) Follow(wire.Peers_FollowServer) error { return errors.ErrUnsupported }

// secretListener shakes hands with each caller, as one that has the secret.
type secretListener struct {
	net.Listener
	ring *secret.Ring
}

func (l secretListener) Accept() (net.Conn, error) {
	for {
		plain, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if secure, err := l.ring.Server(context.Background(), plain); err == nil {
			return secure, nil
		}
	}
}

// catchHello listens in place of a peer, and returns what the next peer that calls says of itself.
func catchHello(t *testing.T, absent *peerProcess) <-chan *wire.Hello {
	t.Helper()
	ring := peerRing(t)
	listener, err := net.Listen("tcp", absent.listen.String())
	rig.Must(t, err)
	caught := make(helloCatcher, 1)
	server := wire.NewServer(caught)
	go func() { _ = server.Serve(secretListener{listener, ring}) }()
	t.Cleanup(server.Stop)
	return caught
}

func TestPeersDropASlowFollower(t *testing.T) {
	t.Parallel()
	g := newPeerGroup(t, rig.StartNomad(t, rig.NomadOptions{}), 3, peersCorefile(keyFileLine))
	// The snapshot must be more than a connection takes in without being read.
	large := rig.Instances("large", 300)
	for i := range large {
		large[i].Tags = []string{fmt.Sprint(strings.Repeat("x", 1000), i)}
	}
	g.nomad.Run(t, rig.Job{ID: "large", Services: large})
	caught, running := catchHello(t, g.peers[2]), g.peers[:2]
	for _, c := range running {
		rig.WriteFile(t, c.Dir, "keys", peerSecret)
		c.Start(t)
	}
	hub := running[0]
	hub.AwaitMetric(t, 1, peerRole, "role=hub")
	rig.Eventually(t, func() error {
		if len(caught) == 0 {
			return errors.New("no peer has called")
		}
		return nil
	})

	feed := callPeer(t, hub)
	rig.Must(t, feed.Send(&wire.Upstream{Hello: &wire.Hello{Version: wire.Version, Selection: (<-caught).GetSelection()}}))
	hub.AwaitMetric(t, 1, "coredns_nomad_peer_followers")
	rig.Probe(t, func() error {
		_ = feed.Send(&wire.Upstream{Ping: 1}) // It is alive, but reads nothing.
		return hub.Check(steadyName, dns.TypeA, steadyAddress)
	})
	g.expectChangeReaches(t, running)

	hub.WaitForLog(t, "Dropped the peer at", "more than 15s behind")
	hub.AwaitMetric(t, 1, peersDropped, "reason=slow")
	hub.AwaitMetric(t, 0, "coredns_nomad_peer_followers")
	g.expectChangeReaches(t, running)
}

func TestPeersWithAKeyVariable(t *testing.T) {
	t.Parallel()
	const path = "coredns/peers"
	nomad := rig.StartNomad(t, rig.NomadOptions{Servers: 1, Clients: 1, ACL: true})
	nomad.SetPolicy(t, "dns", rig.ReadJobsEverywhere)
	g := newPeerGroup(t, nomad, 5, peersCorefile(keyFileLine+"\nkey_variable "+path), "NOMAD_TOKEN="+nomad.CreateToken(t, "dns").SecretID)
	last := g.peers[4]

	t.Run("a peer that may not read it says so, and stands alone", func(t *testing.T) {
		last.Start(t)
		last.WaitForLog(t, "There is no secret to share with the peers", "To fix")
		last.Await(t, steadyName, dns.TypeA, steadyAddress)
		last.AwaitMetric(t, 1, peerRole, "role=alone")
		last.Stop(t)
	})

	nomad.SetPolicy(t, "dns", rig.ReadJobsEverywhere+`
		namespace "default" {
			capabilities = ["read-job"]
			variables {
				path "`+path+`" { capabilities = ["read", "write"] }
			}
		}`)
	g.startAll(t) // They race to create it.
	g.probe(t)
	variable, _, err := nomad.API().Variables().Read(path, nil)
	rig.Must(t, err)
	created := variable.Items["keys"]
	if variable.CreateIndex != variable.ModifyIndex {
		t.Errorf("the variable was created at index %d, and overwritten at %d", variable.CreateIndex, variable.ModifyIndex)
	}

	t.Run("a new secret reaches every peer and its key file", func(t *testing.T) {
		_, _, err := nomad.API().Variables().Update(&api.Variable{Path: path, Items: api.VariableItems{"keys": otherPeerSecret + "\n" + created}}, nil)
		rig.Must(t, err)
		for _, c := range g.peers {
			keyFile := filepath.Join(c.Dir, "keys")
			awaitFileWith(t, keyFile, otherPeerSecret+"\n"+created)
			info, err := os.Stat(keyFile)
			rig.Must(t, err)
			if info.Mode() != 0o600 {
				t.Errorf("the key file's mode is %v", info.Mode())
			}
		}
		g.expectChangeReaches(t, g.peers)
	})

	t.Run("the key file lets a peer rejoin with the servers down", func(t *testing.T) {
		_, followers := g.awaitHubs(t, g.peers)
		awaitFileWith(t, filepath.Join(followers[0].Dir, "state"), steadyAddress)
		g.setAsked(false, followers[0])
		followers[0].Kill(t)
		nomad.Servers[0].Kill(t)
		followers[0].Start(t)
		followers[0].AwaitMetric(t, 1, peerRole, "role=follower")
	})

	expectNoSecret(t, g.peers, created, otherPeerSecret)
}
