package peers

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// rankPlainly goes through all registrations, as the protocol describes it.
func rankPlainly(registrations registry.Registrations) (members []member) {
	onNode, ordinals := map[string]int{}, map[string]int{}
	for r := range registrations.All {
		address := fmt.Sprint(r.Address, ":", r.Port)
		if _, isRepeated := ordinals[address]; !isRepeated && r.Port > 0 {
			members, ordinals[address] = append(members, member{address, r.Node}), onNode[r.Node]
			onNode[r.Node]++
		}
	}
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(ordinals[a.address], ordinals[b.address]), cmp.Compare(hash(a.node), hash(b.node)))
	})
	return members
}

func TestARankingThatFollowsChangesIsTheOneOfAllRegistrations(t *testing.T) {
	random, r := rand.New(rand.NewPCG(1, 2)), newRanking(nil, "")
	for step := range 1000 {
		set := make([]registry.Registration, random.IntN(3))
		for i := range set {
			set[i] = registry.Registration{ID: fmt.Sprint(i, random.IntN(15)), Node: fmt.Sprint(random.IntN(10)), Address: fmt.Sprint("192.0.2.", random.IntN(10)), Port: random.IntN(3)}
		}
		r = r.next(r.registrations.Patch(set, []string{fmt.Sprint(random.IntN(2), random.IntN(15))}), "")
		want := rankPlainly(r.registrations)
		if !slices.Equal(r.members(), want) {
			t.Fatalf("step %d: got %v, want %v", step, r.members(), want)
		}
		for host := range 10 {
			ip, hasHost := fmt.Sprint("192.0.2.", host), false
			for _, address := range []string{ip + ":1", ip + ":2"} {
				at := slices.IndexFunc(want, func(m member) bool { return m.address == address })
				if rank, node, isRanked := r.find(address); isRanked != (at >= 0) || isRanked && (rank != at || node != want[at].node) {
					t.Fatalf("step %d: %s has the rank %d on %q, want %d", step, address, rank, node, at)
				}
				hasHost = hasHost || at >= 0
			}
			if r.hasHost(netip.MustParseAddr(ip)) != hasHost {
				t.Fatalf("step %d: hasHost(%s) is not %t", step, ip, hasHost)
			}
		}
	}
}
