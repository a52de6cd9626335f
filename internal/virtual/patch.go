package virtual

import (
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/chunked"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// manyMembers are quicker to patch than to plan.
const manyMembers = 64

// uniform describes a large name whose instances are all alike: each has one IP address, the same dns.port tags, priority
// and weight, and no allocation has several ports. All its routes then have one slot for each of the first usable members,
// so a change can be made to the slots as they are. Any other change has the name planned anew.
type uniform struct {
	// members are what was planned. Their set would keep a whole build of the service alive.
	members chunked.List[catalog.Member]
	// taken is how many of them have been considered: all, unless the routes are full.
	taken    int
	cluster  int
	ports    []port
	priority uint16
	weight   uint8
}

// newUniform returns nil unless the service is uniform. The plan must have had the widest limits.
func (p planner) newUniform(s view.Service, made *plan) *uniform {
	if len(s.Served) < manyMembers || len(s.ServedFrom) != 1 || len(made.routes) == 0 || slices.ContainsFunc(made.routes[0].slots, target.isLoopback) {
		return nil
	}
	first := s.Served[0]
	u := &uniform{members: s.Set.Members, cluster: s.ServedFrom[0], priority: first.Priority, weight: first.Weight}
	u.ports, _ = taggedPorts(first.Registration)
	portOf := make(map[string]uint16, len(s.Reachable))
	for _, instance := range s.Reachable {
		alloc := instance.Registration.Alloc
		if !u.hasPortsOf(instance) || len(u.ports) == 0 && areTwoPorts(portOf[alloc], instance.Port) {
			return nil
		}
		portOf[alloc] = max(portOf[alloc], instance.Port)
	}
	slots := 0
	for i, member := range s.Served {
		if !u.isLike(member) {
			return nil
		}
		if slots < mostSlots(made.routes) {
			choices, _ := p.choicesOf(member)
			slots, u.taken = slots+len(choices), i+1
		}
	}
	return u
}

func areTwoPorts(a, b uint16) bool { return a != 0 && b != 0 && a != b }

func mostSlots(all routes) int { return widest.slots / len(all) }

func (u *uniform) hasPortsOf(instance *catalog.Instance) bool {
	ports, problem := taggedPorts(instance.Registration)
	return problem == "" && slices.Equal(ports, u.ports)
}

func (u *uniform) isLike(member catalog.Member) bool {
	return member.Host == nil && !member.IP.IsLoopback() && member.Priority == u.priority && member.Weight == u.weight
}

// admits reports whether the name stays uniform with the instances that have come.
func (u *uniform) admits(v *view.View, parts view.VirtualName, came []*catalog.Instance) bool {
	for _, instance := range came {
		if !u.hasPortsOf(instance) {
			return false
		}
		for other := range v.InstancesOfAlloc(parts, instance.Registration.Alloc) {
			if len(u.ports) == 0 && areTwoPorts(other.Port, instance.Port) {
				return false
			}
		}
	}
	return true
}

// patch returns the plan after a change to the members, or nil if the name must be planned anew. It then leaves u of no use.
func (p planner) patch(u *uniform, previous *plan, after *catalog.Set, came []*catalog.Instance) *plan {
	if after == nil || after.Members.Len() < manyMembers {
		return nil
	}
	s := slotChange{planner: p, count: len(previous.routes[0].slots)}
	taken := u.taken
	for d := range after.ChangesSince(u.members) {
		// One that has not come is of another tier, or stands for another's registration.
		if d.Is.Instance != nil && (!u.isLike(d.Is) || !slices.Contains(came, d.Is.Instance)) || len(s.left) > manyMembers {
			return nil
		}
		if d.WasAt < u.taken {
			s.drop(d.Was)
			s.add(d.Is)
			taken += (d.IsEnd - d.IsAt) - (d.WasEnd - d.WasAt)
		}
	}
	most := mostSlots(previous.routes)
	for ; s.count < most && taken < after.Members.Len(); taken++ {
		s.add(after.Members.At(taken))
	}
	for ; s.count > most; taken-- {
		s.drop(after.Members.At(taken - 1))
	}
	if s.needsPlan || s.count == 0 {
		return nil
	}
	made := &plan{clusters: previous.clusters}
	for _, old := range previous.routes {
		slots := s.applyTo(old.slots)
		if slots == nil {
			return nil
		}
		made.routes = append(made.routes, route{old.port, slots})
	}
	u.members, u.taken = after.Members, taken
	return made
}

// slotChange is the targets that leave and join each route of a name.
type slotChange struct {
	planner
	left, came []target
	// count is how many slots a route then has.
	count int
	// needsPlan is set by a member whose target depends on this node, and so may not be what it was.
	needsPlan bool
}

// targetOf returns false for no member, or one that has no slot.
func (s *slotChange) targetOf(member catalog.Member) (target, bool) {
	if member.Instance == nil || member.Port == 0 || !member.IP.Is4() {
		return target{}, false
	}
	choices, _ := s.choicesOf(member)
	if len(choices) == 0 || member.Registration.Node == s.node {
		s.needsPlan = true
		return target{}, false
	}
	return choices[0].target, true
}

func (s *slotChange) add(member catalog.Member) {
	if to, hasSlot := s.targetOf(member); hasSlot {
		s.count++
		s.left, s.came = cancelOrAppend(s.left, s.came, to)
	}
}

func (s *slotChange) drop(member catalog.Member) {
	if to, hasSlot := s.targetOf(member); hasSlot {
		s.count--
		s.came, s.left = cancelOrAppend(s.came, s.left, to)
	}
}

// cancelOrAppend takes a target out of one list if it is there, and otherwise puts it into the other.
func cancelOrAppend(opposite, own []target, to target) (_, _ []target) {
	if at := slices.Index(opposite, to); at >= 0 {
		return slices.Delete(opposite, at, at+1), own
	}
	return opposite, append(own, to)
}

// applyTo moves as few slots as keepPlaces does. It returns nil if a target that left has none.
func (s *slotChange) applyTo(previous []target) []target {
	if len(s.left)+len(s.came) == 0 {
		return previous
	}
	slots := slices.Concat(previous, s.came)
	for _, gone := range s.left {
		at := slices.Index(slots, gone)
		if at < 0 {
			return nil
		}
		slots[at], slots = slots[len(slots)-1], slots[:len(slots)-1]
	}
	return slots
}
