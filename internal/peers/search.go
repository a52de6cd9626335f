package peers

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/peers/wire"
)

const (
	// A search waits for one peer before it asks the next as well. The many of low rank
	// wait longer, since a peer that is slow to answer may be busy with just them.
	minStagger, maxStagger = 100 * time.Millisecond, time.Second
	// randomPeers is how many are asked besides the first few, in case all of those are out of reach.
	randomPeers = 4
	// enoughWithoutHubs ends a search: when so many peers know of no hub, as when all start
	// at once, more calls would only keep the first peers from becoming hubs.
	enoughWithoutHubs = 3
	// maxAsked ends a search, however many hubs the peers name.
	maxAsked = 128
)

// searchResult is what the peers had to say.
type searchResult struct {
	// hub is the address of one that has just answered, or "".
	hub         string
	reachedPeer bool
	// named are the hubs that the last peer to know any has named.
	named []*wire.Hub
}

func (r searchResult) areAllFull() bool {
	return len(r.named) > 0 && !slices.ContainsFunc(r.named, hasRoom)
}

func (r searchResult) isCrowded() bool {
	return r.areAllFull() && slices.ContainsFunc(r.named, (*wire.Hub).GetCrowded)
}

// search looks for a hub. It asks avoid last.
func (g *Group) search(ctx context.Context, avoid string) (result searchResult) {
	if g.secrets.IDs() == "" {
		return result
	}
	type answer struct {
		from     string
		hubs     []*wire.Hub
		answered bool
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	queue := slices.Concat(shuffledAddresses(*g.knownHubs.Load()), g.directory.likelyHubs())
	answers, asked := make(chan answer, maxAsked), map[string]bool{"": true, g.self.GetAddress(): true, avoid: true}
	withoutHubs, stagger := 0, min(max(g.directory.position(nil).turn()/5, minStagger), maxStagger)
	for open := 0; withoutHubs < enoughWithoutHubs && ctx.Err() == nil; {
		queue = slices.DeleteFunc(queue, func(address string) bool { return asked[address] })
		if len(queue) == 0 && avoid != "" {
			queue, avoid = []string{avoid}, ""
		}
		var next <-chan time.Time
		if len(queue) > 0 && len(asked) < maxAsked {
			address := queue[0]
			asked[address], next = true, time.After(stagger)
			open++
			asking.Go(func() {
				hubs, answered := g.ask(ctx, address)
				answers <- answer{address, hubs, answered}
			})
		}
		if open == 0 {
			break
		}
		select {
		case <-next:
		case a := <-answers:
			result.reachedPeer = result.reachedPeer || a.answered
			if len(a.hubs) > 0 {
				result.named = a.hubs
			} else if a.answered {
				withoutHubs++
			}
			if found := findHub(a.hubs, a.from); found != nil {
				result.hub = a.from
				if hasRoom(found) || result.areAllFull() {
					return result
				}
			}
			queue = append(shuffledAddresses(a.hubs), queue...)
			open--
		}
	}
	return result
}

func hasRoom(h *wire.Hub) bool { return !h.GetFull() }

// ask returns the hubs that a peer knows.
func (g *Group) ask(ctx context.Context, address string) (hubs []*wire.Hub, answered bool) {
	hubs, err := g.describe(ctx, address)
	if err != nil {
		g.noteEnd(address, err)
		return nil, false
	}
	return hubs, true
}

// shuffledAddresses spreads the followers over the hubs, and puts the least stale first, and of those the ones with room.
func shuffledAddresses(hubs []*wire.Hub) []string {
	hubs = shuffled(hubs)
	order := func(h *wire.Hub) int {
		if hasRoom(h) {
			return 2 * int(h.GetStaleClusters())
		}
		return 2*int(h.GetStaleClusters()) + 1
	}
	slices.SortStableFunc(hubs, func(a, b *wire.Hub) int { return order(a) - order(b) })
	addresses := make([]string, len(hubs))
	for i, h := range hubs {
		addresses[i] = h.GetAddress()
	}
	return addresses
}

func shuffled[T any](list []T) []T {
	list = slices.Clone(list)
	rand.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

// likelyHubs returns the peers that should be hubs, then their standbys, then a few others.
func (d *directory) likelyHubs() []string {
	best, other := d.rankings()
	var addresses []string
	for _, r := range []*ranking{best, other} {
		for _, m := range pick(r.members(), d.wantedHubs(r.size())) {
			addresses = append(addresses, m.address)
		}
	}
	return addresses
}

// pick returns the first so many members in any order, then the standbys, then a few of the rest.
func pick(members []member, hubs int) []member {
	hubs = min(hubs, len(members))
	ready := min(hubs+standbys, len(members))
	picked, rest := append(shuffled(members[:hubs]), members[hubs:ready]...), members[ready:]
	for range min(randomPeers, len(rest)) {
		picked = append(picked, rest[rand.IntN(len(rest))])
	}
	return picked
}
