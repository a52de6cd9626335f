package peers

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
	"github.com/corednsnomad/coredns-nomad/internal/version"
)

const (
	// maxMembers is how many followers all hubs together list.
	maxMembers = 600
	maxRelease = 128
	// membersWait is how long somebody who looks at the page waits for a hub that is dead.
	membersWait = time.Second
)

func ownRelease() string {
	release := version.String()
	return strings.ToValidUTF8(release[:min(len(release), maxRelease)], "")
}

// Member is a peer, for people to look at. Any of its texts may be empty.
type Member struct {
	Address, Node, Release string
	Self                   bool
}

// HubMembers is a hub and who follows it. Unless it has Answered, only its address and node are known.
type HubMembers struct {
	Hub      Member
	Answered bool
	// Followers has the first of them, and Releases counts all.
	Followers []Member
	Releases  map[string]int
}

// Members asks each hub who follows it. Nobody holds that list, so it costs nothing until somebody looks.
func (g *Group) Members(ctx context.Context) []HubMembers {
	ctx, cancel := context.WithTimeout(ctx, membersWait)
	defer cancel()
	var addresses []string
	for _, h := range *g.knownHubs.Load() {
		addresses = append(addresses, h.GetAddress())
	}
	own := g.hub.Load()
	if own != nil && !slices.Contains(addresses, g.self.GetAddress()) {
		addresses = append(addresses, g.self.GetAddress())
	}
	all, each := make([]HubMembers, len(addresses)), max(maxMembers/max(len(addresses), 1), 1)
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			if own != nil && address == g.self.GetAddress() {
				all[i] = g.readMembers(address, own.members(each), each)
			} else {
				all[i] = g.readMembers(address, g.askMembers(ctx, address, each), each)
			}
		})
	}
	asking.Wait()
	return all
}

// askMembers returns nil if the peer is silent, no longer a hub, or of a release that does not tell.
func (g *Group) askMembers(ctx context.Context, address string, most int) *wire.Members {
	conn, err := g.connect(ctx, address)
	if err != nil {
		return nil
	}
	defer conn.close()
	hello := g.hello()
	hello.Members = uint32(most)
	roster, _ := wire.NewPeersClient(conn).Describe(ctx, hello)
	return roster.GetMembers()
}

func (g *Group) readMembers(address string, told *wire.Members, most int) HubMembers {
	registered, _ := g.directory.rankings()
	read := func(address string, peer *wire.Peer) Member {
		m := Member{Address: address, Node: peer.GetNode(), Release: peer.GetRelease()}
		m.Self = address == g.self.GetAddress() && (address != "" || m.Node != "" && m.Node == g.self.GetNode())
		if _, node, found := registered.find(address); found {
			m.Node = node
		}
		return m
	}
	members := HubMembers{Hub: read(address, told.GetHub()), Answered: told != nil, Releases: map[string]int{}}
	for _, follower := range told.GetFollowers()[:min(len(told.GetFollowers()), most)] {
		members.Followers = append(members.Followers, read(follower.GetAddress(), follower))
	}
	for release, count := range told.GetReleases() {
		members.Releases[release] = int(count)
	}
	return members
}

// members lists those of another release first, which are what one looks for during an upgrade.
func (h *hub) members(most int) *wire.Members {
	h.mu.Lock()
	defer h.mu.Unlock()
	members := &wire.Members{Hub: h.self, Releases: map[string]uint32{}}
	for _, same := range []bool{false, true} {
		for s := range h.sessions {
			if s.audience != followers || (s.peer.GetRelease() == h.self.GetRelease()) != same {
				continue
			}
			members.Releases[s.peer.GetRelease()]++
			if len(members.Followers) < most {
				members.Followers = append(members.Followers, s.peer)
			}
		}
	}
	return members
}
