package virtual

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"
)

var (
	tinyRange = netip.MustParsePrefix("244.0.0.0/29")
	someTime  = time.Unix(1800000000, 0)
)

// named finds a service with the given candidates in tinyRange, after skipping some.
func named(first, second address, skip int) name { return namedLike("s%d", first, second, skip) }

func namedLike(format string, first, second address, skip int) name {
	start := addressOf(tinyRange.Addr())
	for n := 0; ; n++ {
		next := called(fmt.Sprintf(format, n))
		if next.candidates(tinyRange) != [2]address{start + first, start + second} {
			continue
		}
		if skip == 0 {
			return next
		}
		skip--
	}
}

func assignerFor(prefix netip.Prefix, inherited rules) *assigner {
	return newAssigner(prefix, inherited, newBudget(nil), someTime)
}

func (a *assigner) add(n name, oldest, newest uint64) { a.set(n, &plan{}, oldest, newest) }

func (a *assigner) heldBy(n name) (held []address) {
	for _, at := range n.candidates(a.prefix) {
		if r := a.rules.get(at); r.held() && r.holder == n {
			held = append(held, at)
		}
	}
	return held
}

func (a *assigner) addressOf(n name) netip.Addr {
	for _, at := range a.heldBy(n) {
		if a.rules.get(at).answered {
			return at.ip()
		}
	}
	return netip.Addr{}
}

func TestTheHashNeverChanges(t *testing.T) {
	prefix := netip.MustParsePrefix("244.0.0.0/6")
	expect(t, "default/db", fmt.Sprint(called("db").candidates(prefix)), "[246.227.81.139 246.166.211.183]")
	expect(t, "default/db/primary", fmt.Sprint(called("primary.db").candidates(prefix)), "[246.84.167.86 244.184.202.10]")
}

func TestTagGivesWayToAService(t *testing.T) {
	a, tag, service := assignerFor(tinyRange, newRules()), namedLike("t%d.db", 0, 1, 0), named(0, 1, 0)
	a.add(tag, 1, 1)
	a.settle(someTime)
	a.add(service, 2, 2)
	a.settle(someTime)
	expect(t, "addresses", fmt.Sprint(a.heldBy(tag), a.addressOf(service)), "[] 244.0.0.1")
}

// This node has started with both, and others know that the shared address is the older one's.
func TestNewerServiceDoesNotMoveToTheAddressOfOneThatIsRunAgain(t *testing.T) {
	a, older, newer := assignerFor(tinyRange, newRules()), named(0, 1, 0), named(0, 2, 0)
	a.add(older, 1, 1)
	a.add(newer, 2, 2)
	a.settle(someTime)
	a.remove(older, someTime)
	a.settle(someTime)
	expect(t, "held by the newer", fmt.Sprint(a.heldBy(newer)), "[244.0.0.2]")
}

func TestCollisions(t *testing.T) {
	old, rival, twin := named(0, 1, 0), named(0, 2, 0), named(0, 1, 1)
	a, now := assignerFor(tinyRange, newRules()), someTime
	check := func(when, want string) {
		t.Helper()
		a.settle(now)
		expect(t, when, fmt.Sprint(a.addressOf(old), a.heldBy(old), a.addressOf(rival), a.addressOf(twin)), want)
	}
	a.add(old, 1, 1)
	check("alone", "244.0.0.0 [244.0.0.0] invalid IP invalid IP")
	a.add(twin, 2, 2)
	check("a newcomer shares both", "244.0.0.0 [244.0.0.0] invalid IP invalid IP")
	a.remove(twin, now)
	a.add(rival, 3, 3)
	check("a newcomer shares the first", "244.0.0.1 [244.0.0.0 244.0.0.1] 244.0.0.2 invalid IP")
	a.add(old, 1, 7)
	a.add(old, 7, 7)
	check("after a rolling update", "244.0.0.1 [244.0.0.0 244.0.0.1] 244.0.0.2 invalid IP")
	a.remove(old, now)
	a.add(twin, 8, 8)
	now = now.Add(reserveFor - time.Second)
	check("its addresses are reserved", "invalid IP [] 244.0.0.2 invalid IP")
	now = now.Add(time.Second)
	check("and then free", "invalid IP [] 244.0.0.2 244.0.0.1")
}

func TestServiceTakesBackItsReservedAddressForGood(t *testing.T) {
	a, db := assignerFor(tinyRange, newRules()), named(0, 1, 0)
	for range 2 {
		a.remove(db, someTime)
		a.settle(someTime)
		a.add(db, 1, 1)
		a.settle(someTime)
	}
	a.settle(someTime.Add(2 * reserveFor))
	expect(t, "held", fmt.Sprint(a.heldBy(db)), "[244.0.0.0]")

	a.remove(db, someTime)
	a.settle(someTime.Add(reserveFor))
	expect(t, "what is remembered in the end", a.rules.Len()+a.claimants.Len()+a.claims.Len()+a.expiries.Len()+len(a.budget.held), 0)
}

func TestOlderServiceThatTurnsUpLateUnseatsTheHolder(t *testing.T) {
	a, early, late := assignerFor(tinyRange, newRules()), named(0, 1, 0), named(0, 1, 1)
	a.add(late, 9, 9)
	a.settle(someTime)
	a.add(early, 5, 5)
	a.settle(someTime)
	expect(t, "held", fmt.Sprint(a.heldBy(late), a.heldBy(early)), "[] []")
}

// Nodes see one history: at once, in batches, with restarts, or from halfway on.
func TestNoAddressEverLeadsToAnotherService(t *testing.T) {
	prefix := netip.MustParsePrefix("244.0.0.0/27")
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		exists, nodes := map[name]uint64{}, make([]*assigner, 4)
		holders := make([]map[address]name, len(nodes))
		for step := range uint64(200) {
			key := called(fmt.Sprint([]string{"s", "s", "tag.s"}[random.IntN(3)], random.IntN(10)))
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
					nodes[i], holders[i] = assignerFor(prefix, newRules()), map[address]name{}
				} else if random.IntN(10) == 0 {
					nodes[i] = assignerFor(prefix, nodes[i].rules)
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

func catchUp(a *assigner, exists map[name]uint64) {
	for _, key := range a.namesUnder("") {
		if exists[key] == 0 {
			a.remove(key, someTime)
		}
	}
	for key, since := range exists {
		a.add(key, since, since)
	}
	a.settle(someTime)
}

// expectAgreement checks that no node's answer leads to another service by another node's rules.
func expectAgreement(t *testing.T, nodes []*assigner, exists map[name]uint64, seed uint64) {
	t.Helper()
	for _, answering := range nodes {
		for key := range exists {
			for _, routing := range nodes {
				answer := answering.addressOf(key)
				if !answer.IsValid() {
					continue
				}
				if r := routing.rules.get(addressOf(answer)); r.held() && r.holder != key {
					t.Fatalf("seed %d: one node's answer for %v leads to %v on another", seed, key, r.holder)
				}
			}
		}
	}
}
