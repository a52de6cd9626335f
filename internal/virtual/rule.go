package virtual

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/tidwall/btree"
)

const (
	// reserveFor is how long an address leads nowhere before another name may have it.
	// It is far above any TTL, since many clients resolve a name only when they start.
	reserveFor = 24 * time.Hour
	// lingerFor is for how much of that time the name is still answered.
	lingerFor = time.Hour
)

// unixTime is in seconds, as the kernel's table has it.
type unixTime uint32

func unixTimeOf(t time.Time) unixTime { return unixTime(t.Unix()) }

// rule is all that is known of one virtual address. One without a holder is free.
type rule struct {
	address address
	// reservedUntil is set once the address no longer leads to its holder.
	reservedUntil unixTime
	holder        name
	// plan is nil unless the address is held.
	plan *plan
	// answered is set if the holder's name gives this address. The kernel is not told.
	answered bool
}

func (r rule) free() bool { return r.holder == "" }

func (r rule) held() bool { return !r.free() && r.reservedUntil == 0 }

// lingersUntil is for a reserved address.
func (r rule) lingersUntil() time.Time {
	return time.Unix(int64(r.reservedUntil), 0).Add(lingerFor - reserveFor)
}

// current reports whether the address is held, or its name lingers.
func (r rule) current() bool { return r.held() || r.answered && time.Now().Before(r.lingersUntil()) }

func (r rule) routes() routes {
	if r.plan == nil {
		return nil
	}
	return r.plan.routes
}

func (r rule) sameHolder(other rule) bool {
	return r.holder == other.holder && r.reservedUntil == other.reservedUntil
}

// rules is the table, in order of address. A clone shares what is not changed afterwards.
type rules struct{ *btree.BTreeG[rule] }

func newRules() rules {
	return rules{btree.NewBTreeGOptions(func(a, b rule) bool { return a.address < b.address }, btree.Options{NoLocks: true})}
}

func (all rules) clone() rules { return rules{all.Copy()} }

func (all rules) get(at address) rule {
	found, _ := all.Get(rule{address: at})
	found.address = at
	return found
}

func (all rules) addresses() []address {
	list := make([]address, 0, all.Len())
	for rule := range all.Scan {
		list = append(list, rule.address)
	}
	return list
}

// The protocols' numbers in the IP header.
const tcp, udp = 6, 17

// port is what a client connects to. A protocol of 0 stands for both.
type port struct {
	number   uint16
	protocol uint8
}

// anyPort takes the connections for which there is no other route.
var anyPort port

func (p port) compare(other port) int {
	return cmp.Or(cmp.Compare(p.number, other.number), cmp.Compare(p.protocol, other.protocol))
}

func (p port) String() string {
	if p == anyPort {
		return "any port"
	}
	return fmt.Sprint("port ", p.number, map[uint8]string{tcp: "/tcp", udp: "/udp"}[p.protocol])
}

// target is where a connection is sent.
type target struct {
	address address
	port    uint16
}

func targetOf(endpoint netip.AddrPort) target {
	return target{addressOf(endpoint.Addr()), endpoint.Port()}
}

func (t target) endpoint() netip.AddrPort { return netip.AddrPortFrom(t.address.ip(), t.port) }

func (t target) isLoopback() bool { return t.address.ip().IsLoopback() }

// route is one port of an address. A new connection takes a slot at random, so a target
// has as many as its weight asks for. There is at least one.
type route struct {
	port  port
	slots []target
}

// routes are in order of port, and never modified.
type routes []route

func (all routes) find(p port) (index int, found bool) {
	return slices.BinarySearchFunc(all, p, func(r route, p port) int { return r.port.compare(p) })
}

func (all routes) slotsOf(p port) []target {
	if i, found := all.find(p); found {
		return all[i].slots
	}
	return nil
}

func (all routes) countSlots() (slots int) {
	for _, route := range all {
		slots += len(route.slots)
	}
	return slots
}

func (all routes) equal(other routes) bool {
	return slices.EqualFunc(all, other, func(a, b route) bool { return a.port == b.port && slices.Equal(a.slots, b.slots) })
}

// leadsTo reports whether a connection to the port may be sent to the target.
func (all routes) leadsTo(asked port, to target) bool {
	for _, p := range [...]port{asked, {number: asked.number}, anyPort} {
		if slots := all.slotsOf(p); slots != nil {
			return slices.Contains(slots, to)
		}
	}
	return false
}

// dropsAnyOf reports whether a port may have lost a target that it had in earlier.
func (all routes) dropsAnyOf(earlier routes) bool {
	for _, old := range earlier {
		// Slots move only to fill a gap.
		if slots := all.slotsOf(old.port); len(slots) < len(old.slots) || !slices.Equal(slots[:len(old.slots)], old.slots) {
			return true
		}
	}
	// A new route takes its port away from the one for any port.
	return len(all) > len(earlier) && earlier.slotsOf(anyPort) != nil
}
