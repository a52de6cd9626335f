package peers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/coredns/plugin/pkg/reuseport"
	"google.golang.org/grpc"

	"github.com/corednsnomad/coredns-nomad/internal/peers/secret"
	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

func TestAPeerWithTheWrongSecretReadsAndChangesNothing(t *testing.T) {
	running(t, 6, func(w *world) {
		stranger, rest := w.hosts[0], w.hosts[1:]
		stranger.kill()
		stranger.secrets = &variable{text: secondSecret}
		stranger.start()
		w.within(15*time.Second, w.hubsAre(rest[:3], rest), w.logged("the two peers share no secret"))
		stranger.tell(w.hosts[5].node, "failing")
		stranger.agent.SetDown(true)
		w.set("new", 1)
		time.Sleep(time.Minute)
		if reason, _, _ := w.hosts[4].checker.state(w.hosts[5].node); reason != "" {
			w.t.Errorf("its verdict %q was taken", reason)
		}
		if services := stranger.dump().Services; len(services) != 4 {
			w.t.Errorf("it has %d services, want the 4 that it read from Nomad", len(services))
		}
	})
}

func TestRotationKeepsEveryPeerCurrentAndWarnsOfNothing(t *testing.T) {
	running(t, 8, func(w *world) {
		for _, secrets := range []string{secondSecret + "\n" + firstSecret, secondSecret} {
			w.secrets.set(secrets, nil)
			w.throughout(40*time.Second, w.areCurrent(w.hosts))
			w.within(0, w.isSettled, w.isCovered, w.nobodyIsDropped)
		}
		for _, h := range w.hosts {
			if ids := h.group.secrets.IDs(); strings.Contains(ids, ".") {
				w.t.Errorf("%s still has the keys %s", h, ids)
			}
		}
	})
}

func TestASecretThatIsReplacedOutright(t *testing.T) {
	running(t, 8, func(w *world) {
		left := w.hosts[7]
		left.kill()
		left.secrets = &variable{text: firstSecret}
		left.start()
		w.within(time.Second, w.isSettled)
		w.secrets.set(secondSecret, nil)
		w.within(40*time.Second, w.hubsAre(w.hosts[:3], w.hosts[:7]), w.hubsAre(w.hosts[7:], w.hosts[7:]), w.areCurrent(w.hosts))
	})
}

func TestAPeerThatIsStillReadingItsSecretIsNotTakenForAStranger(t *testing.T) {
	story(t, 4, func(w *world) {
		w.hosts[0].secrets = &variable{text: firstSecret, delay: time.Second}
		w.startAll()
		w.within(0, w.nobodyIsDropped)
	})
}

func TestAtSizeIdleFollowersDoNotReadTheVariableWhoeverCalls(t *testing.T) {
	running(t, 6, func(w *world) {
		last := w.hosts[5]
		last.kill()
		last.secrets = &variable{text: firstSecret}
		last.start()
		for range 10 {
			stranger, _ := w.network.dialer("192.0.2.99")(context.Background(), "tcp", last.address())
			_, _ = new(secret.Ring).Client(context.Background(), stranger)
			time.Sleep(time.Minute)
		}
		if refused := last.group.Dropped()[faultSecret]; refused != 10 {
			w.t.Errorf("it refused %d strangers, want 10", refused)
		}
		last.kill()
		if last.secrets.reads != 1 {
			w.t.Errorf("it read the variable %d times, want once", last.secrets.reads)
		}
	})
}

func TestAPeerWithNoSecretStandsAloneUntilItHasOne(t *testing.T) {
	story(t, 5, func(w *world) {
		w.secrets.set("", errors.New("permission denied"))
		for _, h := range w.hosts {
			h.registered = true
		}
		w.register()
		for _, h := range w.hosts {
			h.start()
		}
		w.within(5*time.Second, w.areCurrent(w.hosts), w.logged("There is no secret to share with the peers"))
		time.Sleep(10 * time.Second)
		if covering := w.covering("another node"); len(covering) > 0 {
			w.t.Errorf("%v poll another node", covering)
		}
		w.secrets.set("", nil) // They now race to create it.
		w.within(2*time.Minute, w.isSettled, w.isCovered)
	})
}

// A peer that has the secret, but is broken.
func TestAFaultyFollowerIsDropped(t *testing.T) {
	ping := &wire.Upstream{Ping: 1}
	faults := map[string]struct {
		hello func(*wire.Hello)
		// act is repeated ten times a second. The follower reads nothing.
		act   func(w *world, feed wire.Feed)
		fault Fault
		log   string
		limit time.Duration
	}{
		"another version": {hello: func(h *wire.Hello) { h.Version++ }, fault: faultVersion, log: "version 2 of the protocol"},
		"a bad address":   {hello: func(h *wire.Hello) { h.Peer.Address = "a\nb" }, fault: faultJunk, log: "bad address"},
		"silent":          {fault: faultSilent, log: "sent nothing for 6s", limit: silenceLimit},
		"junk": {
			act:   func(_ *world, feed wire.Feed) { _ = feed.SendMsg(wire.Encoded("\xff\xff\xff")) },
			fault: faultJunk, log: "a message cannot be read",
		},
		"a large message": {
			act:   func(_ *world, feed wire.Feed) { _ = feed.SendMsg(make(wire.Encoded, wire.MaxUpstream+1)) },
			fault: faultTooMuch, log: "a message is too large",
		},
		"a flood": {
			act: func(_ *world, feed wire.Feed) {
				for range 2000 {
					_ = feed.Send(ping)
				}
			},
			fault: faultTooMuch, log: "more than 1 MiB or 256 messages a second",
		},
		"another node's verdicts": {
			act: func(w *world, feed wire.Feed) {
				node := []byte(w.hosts[1].node)
				_ = feed.Send(&wire.Upstream{Report: &wire.Report{Cluster: "home", Node: node, By: node}})
			},
			fault: faultJunk, log: "which is not its own",
		},
		"far behind": {
			act: func(w *world, feed wire.Feed) {
				large := &wire.Downstream{Roster: &wire.Roster{Secrets: strings.Repeat("k", 2<<20)}}
				w.hosts[0].group.hub.Load().sendLog.append(large, followers)
				_ = feed.Send(ping)
			},
			fault: faultSlow, log: "more than 16 MiB behind", limit: time.Second,
		},
		"slow": {
			act: func(w *world, feed wire.Feed) {
				if len(w.nomad.Services()) < 10 {
					large := slices.Repeat([]registry.Registration{{Address: "10.1.0.1", Port: 80, Tags: []string{"dns.health=ignore", strings.Repeat("x", 1000)}}}, 400)
					w.change(func() { w.nomad.Set("default", fmt.Sprint("large-", len(w.nomad.Services())), large...) })
				}
				_ = feed.Send(ping)
			},
			fault: faultSlow, log: "more than 15s behind", limit: maxLag + 2*time.Second,
		},
	}
	for name, c := range faults {
		t.Run(name, func(t *testing.T) {
			running(t, 2, func(w *world) {
				hub, caller := w.hosts[0], w.hosts[1].group
				conn, err := caller.connect(context.Background(), hub.address())
				if err != nil {
					w.t.Fatal(err)
				}
				defer conn.close()
				feed, err := wire.Follow(context.Background(), conn.ClientConn)
				if err != nil {
					w.t.Fatal(err)
				}
				hello := caller.hello()
				hello.Peer = &wire.Peer{Node: "faulty"}
				if c.hello != nil {
					c.hello(hello)
				}
				_ = feed.Send(&wire.Upstream{Hello: hello})
				w.within(c.limit+time.Second, func() error {
					if c.act != nil {
						c.act(w, feed)
						time.Sleep(50 * time.Millisecond)
					}
					return w.logged(c.log)()
				})
				time.Sleep(time.Second)
				w.within(time.Second, w.isSettled)
				if count, status := hub.group.Dropped()[c.fault], hub.group.Status(); count != 1 || status.Followers != 0 {
					w.t.Errorf("the hub counts %d for the fault, and has %v", count, status)
				}
			})
		})
	}
}

// scriptedHub has the secret, calls itself a hub, and then sends one message.
type scriptedHub struct {
	roster  *wire.Roster
	message wire.Encoded
}

func (s scriptedHub) Describe(context.Context, *wire.Hello) (*wire.Roster, error) {
	return s.roster, nil
}

func (s scriptedHub) Follow(stream wire.Peers_FollowServer) error {
	_ = stream.SendMsg(&wire.Downstream{Roster: s.roster})
	_ = stream.SendMsg(s.message)
	<-stream.Context().Done()
	return nil
}

func TestAFaultyHubIsLeft(t *testing.T) {
	change := func(c *wire.Change) wire.Encoded { return wire.Encode(&wire.Downstream{Change: c}) }
	for name, c := range map[string]struct {
		message wire.Encoded
		log     string
	}{
		"junk":                     {wire.Encoded("\xff\xff\xff"), "a message cannot be read"},
		"a large message":          {make(wire.Encoded, wire.MaxDownstream+1), "a message is too large"},
		"an unknown cluster":       {change(&wire.Change{Cluster: "x"}), `the unknown cluster "x"`},
		"a change but no snapshot": {change(&wire.Change{Cluster: "home", Status: &wire.Status{}}), "expected one snapshot"},
		"an overlong node":         {wire.Encode(&wire.Downstream{Report: &wire.Report{Cluster: "home", By: make([]byte, 1<<20)}}), "overlong text"},
		"half of a snapshot":       {change(&wire.Change{Cluster: "home", Snapshot: true}), "sent nothing for 6s"},
	} {
		t.Run(name, func(t *testing.T) {
			running(t, 2, func(w *world) {
				faulty, victim := w.hosts[0], w.hosts[1]
				credentials := faulty.group.handshaker(context.Background())
				faulty.kill()
				victim.kill()
				script := scriptedHub{&wire.Roster{Hubs: []*wire.Hub{{Address: faulty.address()}}}, c.message}
				server := wire.NewServer(script, grpc.Creds(credentials))
				listener := w.network.listen(faulty.address())
				go func() { _ = server.Serve(listener) }()
				defer server.Stop()

				victim.start()
				w.within(15*time.Second, w.logged(c.log), w.areCurrent(w.live()))
			})
		})
	}
}

func TestAnotherJobsRegistrationsOfOurServiceCountForNothing(t *testing.T) {
	running(t, 6, func(w *world) {
		instances := w.nomad.Services()[dnsService]
		for i := range 1000 {
			instances = append(instances, registry.Registration{
				Job: "other", Node: fmt.Sprint("other-", i), Address: "198.51.100.1", Port: 1 + i, Tags: []string{"dns.health=ignore"},
			})
		}
		w.change(func() { w.nomad.Set(dnsService.Namespace, dnsService.Service, instances...) })
		time.Sleep(time.Second)
		dials := w.network.dialCount()
		w.throughout(10*time.Second, w.isSettled)
		if status := w.hosts[5].group.Status(); status.Registered != len(w.hosts) || w.network.dialCount() != dials {
			w.t.Errorf("a follower has %v, and there were %d calls", status, w.network.dialCount()-dials)
		}
	})
}

func TestCallersThatNeverFinishTheirHandshakeKeepNoPeerOut(t *testing.T) {
	for name, source := range map[string]func(w *world, call int) string{
		"from many addresses": func(_ *world, call int) string { return fmt.Sprint("198.51.100.", call%250) },
		"from a peer's node":  func(w *world, _ int) string { return w.hosts[2].ip },
		"from one address, while the peer is not registered either": func(w *world, call int) string {
			if call == 0 {
				w.hosts[1].registered = false
				w.register()
				time.Sleep(time.Second)
			}
			return "198.51.100.1"
		},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, 3, func(w *world) {
				hub := w.hosts[0]
				w.limit(hub, 4<<20)
				w.startAll()
				for round := range 5 {
					for call := range 5 * hub.group.limits().handshakes {
						idle, _ := w.network.dialer(source(w, call))(context.Background(), "tcp", hub.address())
						defer idle.Close()
					}
					synctest.Wait()
					if _, err := w.hosts[1].group.describe(context.Background(), hub.address()); err != nil {
						w.t.Errorf("in round %d: %v", round, err)
					}
					time.Sleep(handshakeGrace / 3)
				}
				w.within(0, w.logged("have not yet finished their handshake"))
			})
		})
	}
}

func TestOnlyOurOwnSuccessorSharesTheListener(t *testing.T) {
	reserved, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := reserved.Addr().(*net.TCPAddr).AddrPort()
	_ = reserved.Close()
	var last net.Listener
	for range 3 {
		next, err := Listen(address)
		if err != nil {
			t.Fatal(err)
		}
		defer next.Close()
		if last != nil {
			_ = last.Close()
		}
		last = next
		if other, err := reuseport.Listen("tcp", address.String()); err == nil {
			_ = other.Close()
			t.Error("another socket could listen at the address")
		}
		conn, err := net.Dial("tcp", address.String())
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()
		if conn, err = next.Accept(); err != nil {
			t.Fatal(err)
		}
		_ = conn.Close()
	}
}
