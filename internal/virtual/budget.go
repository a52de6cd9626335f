package virtual

import (
	"maps"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// What each thing takes of the heap and of the kernel's memory, which is charged to the
// task too. BenchmarkMemory measures both.
const (
	nameBytes        = 290
	routeBytes       = 42 + elementBytes
	slotBytes        = 9 + elementBytes
	elementBytes     = 73
	reservationBytes = 170
)

// cost includes one route with one slot, so that a name always has room for an instance.
func cost(n name, all routes) int {
	return nameBytes + 2*len(n) + routeBytes*max(len(all), 1) + slotBytes*max(all.countSlots(), 1)
}

func reservationCost(n name) int { return reservationBytes + 2*len(n) }

// budget divides the share of memory among the namespaces.
type budget struct {
	account *memory.Account
	held    map[string]int
	// short has the room that a namespace had when something of it did not fit.
	short map[string]int
}

func newBudget(account *memory.Account) *budget {
	return &budget{account: account, held: map[string]int{}, short: map[string]int{}}
}

func (b *budget) charge(n name, bytes int) {
	namespace := n.namespace()
	b.account.Charge(namespace, bytes)
	b.held[namespace] += bytes
	if b.held[namespace] == 0 {
		delete(b.held, namespace)
	}
}

// roomFor returns by how much a name may grow. Tags leave half of what their namespace
// can have to its services.
func (b *budget) roomFor(n name) int {
	room := b.account.RoomFor(n.namespace())
	if n.isTag() {
		return max(room-b.held[n.namespace()], 0) / 2
	}
	return room
}

func (b *budget) refuse(n name, consequence string) {
	b.short[n.namespace()] = b.account.RoomFor(n.namespace())
	b.account.SetLeavingOut(true)
	_ = b.account.Refuse("%q %s", n, consequence)
}

// relieved returns, and forgets, the namespaces that were short and have more room now.
func (b *budget) relieved() (namespaces []string) {
	maps.DeleteFunc(b.short, func(namespace string, room int) bool {
		more := b.account.RoomFor(namespace) > room
		if more {
			namespaces = append(namespaces, namespace)
		}
		return more
	})
	b.account.SetLeavingOut(len(b.short) > 0)
	return namespaces
}
