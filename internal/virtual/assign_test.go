package virtual

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

var (
	tinyRange = netip.MustParsePrefix("244.0.0.0/29")
	someTime  = time.Unix(1800000000, 0)
)

// named finds a service with the given candidates in tinyRange, after skipping some.
func named(first, second uint64, skip int) registry.Key {
	want := [2]netip.Addr{nthAddress(tinyRange, first), nthAddress(tinyRange, second)}
	for n := 0; ; n++ {
		key := keyOf(fmt.Sprint("s", n))
		if candidates(tinyRange, key) != want {
			continue
		}
		if skip == 0 {
			return key
		}
		skip--
	}
}

func TestTheHashNeverChanges(t *testing.T) {
	got := candidates(netip.MustParsePrefix("244.0.0.0/6"), keyOf("db"))
	expect(t, "default/db", fmt.Sprint(got), "[246.227.81.139 246.166.211.183]")
}

func TestCollisions(t *testing.T) {
	old, rival, twin := named(0, 1, 0), named(0, 2, 0), named(0, 1, 1)
	a, now := newAssigner(tinyRange, nil, someTime), someTime
	check := func(when, want string) {
		t.Helper()
		a.settle(now)
		expect(t, when, fmt.Sprint(a.addressOf(old), a.heldBy(old), a.addressOf(rival), a.addressOf(twin)), want)
	}
	a.add(old, 1, 1, now)
	check("alone", "244.0.0.0 [244.0.0.0] invalid IP invalid IP")
	a.add(twin, 2, 2, now)
	check("a newcomer shares both", "244.0.0.0 [244.0.0.0] invalid IP invalid IP")
	a.remove(twin, now)
	a.add(rival, 3, 3, now)
	check("a newcomer shares the first", "244.0.0.1 [244.0.0.0 244.0.0.1] 244.0.0.2 invalid IP")
	a.add(old, 1, 7, now)
	a.add(old, 7, 7, now)
	check("after a rolling update", "244.0.0.1 [244.0.0.0 244.0.0.1] 244.0.0.2 invalid IP")
	a.remove(old, now)
	a.add(twin, 8, 8, now)
	now = now.Add(reserveFor - time.Second)
	check("its addresses are reserved", "invalid IP [] 244.0.0.2 invalid IP")
	now = now.Add(time.Second)
	check("and then free", "invalid IP [] 244.0.0.2 244.0.0.1")
}

func TestServiceTakesBackItsReservedAddressForGood(t *testing.T) {
	a, db := newAssigner(tinyRange, nil, someTime), named(0, 1, 0)
	for range 2 {
		a.remove(db, someTime)
		a.settle(someTime)
		a.add(db, 1, 1, someTime)
		a.settle(someTime)
	}
	a.settle(someTime.Add(2 * reserveFor))
	expect(t, "held", fmt.Sprint(a.heldBy(db)), "[244.0.0.0]")

	a.remove(db, someTime)
	a.settle(someTime.Add(reserveFor))
	expect(t, "what is remembered in the end", len(a.addresses)+len(a.services)+len(a.expiries), 0)
}

func TestOlderServiceThatTurnsUpLateUnseatsTheHolder(t *testing.T) {
	a, early, late := newAssigner(tinyRange, nil, someTime), named(0, 1, 0), named(0, 1, 1)
	a.add(late, 9, 9, someTime)
	a.settle(someTime)
	a.add(early, 5, 5, someTime)
	a.settle(someTime)
	expect(t, "held", fmt.Sprint(a.heldBy(late), a.heldBy(early)), "[] []")
}

// Nodes see one history: at once, in batches, with restarts, or from halfway on.
func TestNoAddressEverLeadsToAnotherService(t *testing.T) {
	prefix := netip.MustParsePrefix("244.0.0.0/27")
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		exists, nodes := map[registry.Key]uint64{}, make([]*assigner, 4)
		holders := make([]map[netip.Addr]registry.Key, len(nodes))
		for step := range uint64(200) {
			key := keyOf(fmt.Sprint("s", random.IntN(16)))
			if exists[key] == 0 {
				exists[key] = step + 1
			} else {
				delete(exists, key)
			}
			var inStep []*assigner
			for i := range nodes {
				if i > 0 && random.IntN(i*i*3) > 0 {
					continue
				}
				if nodes[i] == nil {
					nodes[i], holders[i] = newAssigner(prefix, nil, someTime), map[netip.Addr]registry.Key{}
				} else if random.IntN(10) == 0 {
					nodes[i] = newAssigner(prefix, (&wanted{assigner: nodes[i]}).all(), someTime)
				}
				catchUp(nodes[i], exists)
				inStep = append(inStep, nodes[i])
				for key := range exists {
					for _, address := range nodes[i].heldBy(key) {
						if earlier, found := holders[i][address]; found && earlier != key {
							t.Fatalf("seed %d: on node %d, %s went from %v to %v", seed, i, address, earlier, key)
						}
						holders[i][address] = key
					}
				}
			}
			expectAgreement(t, inStep, exists, seed)
		}
	}
}

func catchUp(a *assigner, exists map[registry.Key]uint64) {
	for key := range a.services {
		if exists[key] == 0 {
			a.remove(key, someTime)
		}
	}
	for key, since := range exists {
		a.add(key, since, since, someTime)
	}
	a.settle(someTime)
}

// expectAgreement checks that no node's answer leads to another service by another node's rules.
func expectAgreement(t *testing.T, nodes []*assigner, exists map[registry.Key]uint64, seed uint64) {
	t.Helper()
	for _, answering := range nodes {
		for key := range exists {
			for _, routing := range nodes {
				if claims := routing.addresses[answering.addressOf(key)]; claims != nil && claims.held() && claims.holder != key {
					t.Fatalf("seed %d: one node's answer for %v leads to %v on another", seed, key, claims.holder)
				}
			}
		}
	}
}
