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
	// stagger is how long a search waits for one peer before it asks the next as well.
	stagger = 100 * time.Millisecond
	// randomPeers is how many are asked besides the first few, in case all of those are out of reach.
	randomPeers = 4
	// maxAsked ends a search, however many hubs the peers name.
	maxAsked = 128
)

// search returns the address of a hub that has just answered, or "". It asks avoid last.
func (g *Group) search(ctx context.Context, avoid string) string {
	if g.secrets.IDs() == "" {
		return ""
	}
	type answer struct {
		from string
		hubs []*wire.Hub
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	queue := slices.Concat(shuffledAddresses(*g.knownHubs.Load()), g.directory.likelyHubs())
	answers, asked := make(chan answer, maxAsked), map[string]bool{"": true, g.self.GetAddress(): true, avoid: true}
	for open := 0; ctx.Err() == nil; {
		queue = slices.DeleteFunc(queue, func(address string) bool { return asked[address] })
		if len(queue) == 0 && avoid != "" {
			queue, avoid = []string{avoid}, ""
		}
		var next <-chan time.Time
		if len(queue) > 0 && len(asked) < maxAsked {
			address := queue[0]
			asked[address], next = true, time.After(stagger)
			open++
			asking.Go(func() { answers <- answer{address, g.ask(ctx, address)} })
		}
		if open == 0 {
			break
		}
		select {
		case <-next:
		case a := <-answers:
			if findHub(a.hubs, a.from) != nil {
				return a.from
			}
			queue = append(shuffledAddresses(a.hubs), queue...)
			open--
		}
	}
	return ""
}

// ask returns the hubs that a peer knows, or none if it cannot be asked.
func (g *Group) ask(ctx context.Context, address string) []*wire.Hub {
	hubs, err := g.describe(ctx, address)
	if err != nil {
		g.noteEnd(address, err)
		return nil
	}
	return hubs
}

// shuffledAddresses spreads the followers over the hubs, and puts the least stale first.
func shuffledAddresses(hubs []*wire.Hub) []string {
	hubs = shuffled(hubs)
	slices.SortStableFunc(hubs, func(a, b *wire.Hub) int { return int(a.GetStaleClusters()) - int(b.GetStaleClusters()) })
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

// likelyHubs returns the copies that should be hubs, then their standbys, then a few others.
func (d *directory) likelyHubs() []string {
	best, other := d.rankings()
	var addresses []string
	for _, r := range []*ranking{best, other} {
		for _, m := range pick(r.members, d.wantedHubs(len(r.members))) {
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
