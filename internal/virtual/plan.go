package virtual

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

const (
	// maxPorts is the most dns.port tags of one instance, each of which costs a route.
	maxPorts = 64
	// maxNotes bounds what is kept to explain one service.
	maxNotes = 5
)

// plan says where the connections to a service go. It is never modified.
type plan struct {
	routes routes
	// ambiguous is set if the service needs dns.port and has none.
	ambiguous bool
	// notes say why instances are left out.
	notes []string
	// clusters are those that the routes lead to. They are not known if the plan is inherited.
	clusters  []int
	inherited bool
}

// outlasts reports whether the plan must stay as it is, because a cluster to which it
// may lead cannot say what has become of the service.
func (p *plan) outlasts(s view.Service) bool {
	return slices.ContainsFunc(s.UnknownIn, func(cluster int) bool {
		return p.inherited || slices.Contains(p.clusters, cluster)
	})
}

func (p *plan) leaveOut(instance *catalog.Instance, why string) {
	if len(p.notes) < maxNotes {
		p.notes = append(p.notes, fmt.Sprintf("alloc %.8s is left out: %s", instance.Registration.Alloc, why))
	}
}

// planner turns services into plans.
type planner struct {
	prefix netip.Prefix
	// node is the ID of this node.
	node string
	// mapped returns where an instance on this node really listens, if that is known.
	mapped func(localInstance) (netip.AddrPort, bool)
}

// choice is a target, before it has been given slots.
type choice struct {
	target
	priority uint16
	weight   int
	// unmapped is set for an instance on this node whose port mapping is not known.
	unmapped bool
}

// plan keeps targets in the slots that they have in previous, where it can.
func (p planner) plan(s view.Service, previous routes) *plan {
	made := &plan{clusters: s.ServedFrom}
	ports, tied := portsOf(s.Instances, made)
	if !tied && spansPorts(s.Instances) {
		made.ambiguous = true
		return made
	}
	choices := map[uint16][]choice{}
	for _, member := range s.Served {
		own := ports[endpointOf(member.Instance)]
		if tied {
			own = slices.DeleteFunc(slices.Clone(own), func(port uint16) bool { return port == anyPort })
		}
		found, why := p.choicesOf(member)
		switch {
		case why != "":
			made.leaveOut(member.Instance, why)
		case len(own) == 0 && tied:
			made.leaveOut(member.Instance, "others have the tag dns.port and it has none")
		default:
			for _, port := range own {
				choices[port] = append(choices[port], found...)
			}
		}
	}
	made.routes = make(routes, len(choices))
	for port, all := range choices {
		made.routes[port] = keepPlaces(fillSlots(preferred(all)), previous[port])
	}
	return made
}

// endpoint is what the registrations behind one member of a set have in common.
type endpoint struct {
	target string
	port   uint16
}

func endpointOf(instance *catalog.Instance) endpoint { return endpoint{instance.Target, instance.Port} }

// portsOf returns the ports of the virtual address that each endpoint asks for, and
// whether any is tied to one. Failing instances count, or the untagged ones would get
// their traffic.
func portsOf(instances []*catalog.Instance, notes *plan) (ports map[endpoint][]uint16, tied bool) {
	ports = make(map[endpoint][]uint16, len(instances))
	for _, instance := range instances {
		tagged, why := taggedPorts(instance.Registration)
		switch {
		case why != "":
			notes.leaveOut(instance, why)
			continue
		case len(tagged) == 0:
			tagged = []uint16{anyPort}
		default:
			tied = true
		}
		at := endpointOf(instance)
		ports[at] = append(ports[at], tagged...)
		slices.Sort(ports[at])
		ports[at] = slices.Compact(ports[at])
	}
	return ports, tied
}

func taggedPorts(registration *registry.Registration) (ports []uint16, problem string) {
	for name, value := range registration.TagOptions() {
		if name != "dns.port" {
			continue
		}
		port, err := strconv.ParseUint(value, 10, 16)
		if err != nil || port == 0 {
			return nil, fmt.Sprintf("its tag dns.port has the value %.20q, expected 1 to 65535", value)
		}
		ports = append(ports, uint16(port))
	}
	if len(ports) > maxPorts {
		return nil, fmt.Sprintf("it has %d dns.port tags, expected at most %d", len(ports), maxPorts)
	}
	return ports, ""
}

// spansPorts reports whether one allocation registers the service on several ports.
func spansPorts(instances []*catalog.Instance) bool {
	portOf := make(map[string]uint16, len(instances))
	for _, instance := range instances {
		if instance.Port == 0 {
			continue
		}
		alloc := instance.Registration.Alloc
		if other, seen := portOf[alloc]; seen && other != instance.Port {
			return true
		}
		portOf[alloc] = instance.Port
	}
	return false
}

// choicesOf returns a choice for each usable address of a member, or why there is none.
func (p planner) choicesOf(member catalog.Member) (choices []choice, problem string) {
	addresses := []netip.Addr{member.IP}
	switch host := member.Host; {
	case member.Port == 0:
		return nil, "it has no port"
	case host != nil && host.Internal:
		return nil, "its address is a name in our own zones"
	case host != nil:
		addresses = host.Addrs
	}
	problem = "it has no IPv4 address"
	for _, address := range addresses {
		switch address = address.Unmap(); {
		case !address.Is4():
		case p.prefix.Contains(address):
			problem = "its address is itself a virtual one"
		case address.IsLoopback() && member.Registration.Node != p.node:
			problem = "its address is the loopback of another node"
		default:
			choices = append(choices, p.choose(member, netip.AddrPortFrom(address, member.Port)))
		}
	}
	if len(choices) == 0 {
		return nil, problem
	}
	return choices, ""
}

func (p planner) choose(member catalog.Member, registered netip.AddrPort) choice {
	chosen := choice{target: target{endpoint: registered}, priority: member.Priority, weight: int(member.Weight)}
	if member.Registration.Node != p.node {
		return chosen
	}
	// A packet gets one destination NAT, so ours must do the work of CNI's as well.
	local := localInstance{member.Registration.Alloc, registered}
	if inside, known := p.mapped(local); known {
		chosen.target = target{inside, local}
	} else {
		chosen.unmapped = true
	}
	return chosen
}

// preferred keeps the lowest priority. Within it, an instance whose mapping is not
// known may refuse connections, so it is used only if there is no other.
func preferred(choices []choice) []choice {
	lowest := choices[0].priority
	for _, c := range choices {
		lowest = min(lowest, c.priority)
	}
	choices = slices.DeleteFunc(choices, func(c choice) bool { return c.priority != lowest })
	if slices.ContainsFunc(choices, func(c choice) bool { return !c.unmapped }) {
		return slices.DeleteFunc(choices, func(c choice) bool { return c.unmapped })
	}
	return choices
}

// describe returns a line for each port, and the notes.
func (p *plan) describe() []string {
	var lines []string
	for _, port := range slices.Sorted(maps.Keys(p.routes)) {
		from := "any port"
		if port != anyPort {
			from = fmt.Sprint("port ", port)
		}
		lines = append(lines, from+" leads to "+describeSlots(p.routes[port]))
	}
	if len(lines) == 0 {
		lines = append(lines, "connections are refused: no instance can take them")
	}
	return append(lines, p.notes...)
}
