package virtual

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// plan says where the connections to a name go. It is never modified.
type plan struct {
	routes routes
	// clusters has a bit for each that the routes may lead to.
	clusters uint32
	// ambiguous is set if the name needs dns.port and has none.
	ambiguous bool
}

func clusterBit(cluster int) uint32 { return 1 << (cluster % 32) }

// anyCluster is where the rules of an earlier process may lead.
const anyCluster = math.MaxUint32

func inheritedPlan() *plan { return &plan{clusters: anyCluster} }

func (p *plan) equal(other *plan) bool {
	return p.clusters == other.clusters && p.ambiguous == other.ambiguous && p.routes.equal(other.routes)
}

// outlasts reports whether the plan must stay as it is, because a cluster to which it
// may lead cannot say what has become of the service.
func (p *plan) outlasts(s view.Service) bool {
	return p.clusters == anyCluster && s.MayBeHidden ||
		slices.ContainsFunc(s.UnknownIn, func(cluster int) bool { return p.clusters&clusterBit(cluster) != 0 })
}

// describe returns a line for each of the first ports.
func (p *plan) describe() (lines []string) {
	for _, route := range p.routes[:min(len(p.routes), maxPorts)] {
		lines = append(lines, fmt.Sprintf("%s leads to %s", route.port, describeSlots(route.slots)))
	}
	if len(lines) == 0 {
		return []string{"connections are refused: no instance can take them"}
	}
	return lines
}

// notes say why the first few instances are left out.
type notes []string

func (n *notes) add(instance *catalog.Instance, why string) {
	const maxNotes = 5
	if len(*n) < maxNotes {
		*n = append(*n, fmt.Sprintf("alloc %.8s is left out: %s", instance.Registration.Alloc, why))
	}
}

// limits bound the plan of one name. Its routes get equal parts of the slots.
type limits struct {
	routes, slots int
	// weightSlots is about how many more may be spent on weights, which are rounded to fit.
	weightSlots int
}

// widest also bounds a transaction, since an address changes in one.
var widest = limits{routes: 1024, slots: 8192, weightSlots: 256}

// planner turns services into plans.
type planner struct {
	prefix netip.Prefix
	// node is the ID of this node.
	node        string
	isBroadcast func(address) bool
	// locate returns where an instance on this node really listens.
	locate func(registered target) target
}

// choice is a target, before it has been given slots.
type choice struct {
	target
	priority uint16
	weight   int
}

// plan keeps targets in the slots that they have in previous, where it can.
func (p planner) plan(s view.Service, previous routes, most limits) (*plan, notes) {
	var left notes
	table := readPorts(s.Name.Service, s.Reachable, previous.slotsOf(anyPort) != nil, &left)
	made := &plan{ambiguous: table.ambiguous}
	for _, cluster := range s.ServedFrom {
		made.clusters |= clusterBit(cluster)
	}
	ports := table.routePorts()
	if len(ports) > most.routes {
		ports, left = ports[:most.routes], append(left, fmt.Sprintf("only the first %d of %d ports have a route", most.routes, len(ports)))
	}
	choices := p.choose(s.Served, table, ports, most.slots/max(len(ports), 1), &left)
	made.routes = make(routes, 0, len(ports))
	for _, port := range ports {
		if list := choices[port]; len(list) > 0 {
			slots := fillSlots(preferRoutable(list), most.weightSlots/len(ports))
			made.routes = append(made.routes, route{port, keepPlaces(slots, previous.slotsOf(port))})
		}
	}
	return made, left
}

// choose returns, for each port, up to so many choices of the lowest priority.
func (p planner) choose(members []catalog.Member, table portTable, ports []port, most int, left *notes) map[port][]choice {
	choices := make(map[port][]choice, len(ports))
	offer := func(to port, offered []choice) {
		_, routed := slices.BinarySearchFunc(ports, to, port.compare)
		for _, c := range offered {
			switch list := choices[to]; {
			case !routed:
			case len(list) == 0 || c.priority < list[0].priority:
				choices[to] = append(list[:0], c)
			case c.priority == list[0].priority && len(list) < most:
				choices[to] = append(list, c)
			}
		}
	}
	for _, member := range members {
		found, why := p.choicesOf(member)
		if why != "" {
			left.add(member.Instance, why)
		}
		at := endpointOf(member.Instance)
		if table.open[at] {
			offer(anyPort, found)
		}
		for _, to := range withEachProtocol(table.tied[at]) {
			offer(to, found)
		}
	}
	for _, to := range ports {
		if to != anyPort {
			offer(to, choices[anyPort])
		}
	}
	return choices
}

// withEachProtocol returns, each once, the ports of all routes that can serve the given ones.
func withEachProtocol(ports []port) []port {
	all := slices.Clone(ports)
	for _, p := range ports {
		if p.protocol == 0 {
			all = append(all, port{p.number, tcp}, port{p.number, udp})
		}
	}
	slices.SortFunc(all, port.compare)
	return slices.Compact(all)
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
	local := member.Registration.Node == p.node
	for _, ip := range addresses {
		switch ip = ip.Unmap(); {
		case !ip.Is4():
		case p.prefix.Contains(ip):
			problem = "its address is itself a virtual one"
		case ip.IsLoopback() && !local:
			problem = "its address is the loopback of another node"
		case !ip.IsLoopback() && !ip.IsGlobalUnicast(), ip.As4()[0] == 0, p.isBroadcast(addressOf(ip)):
			problem = "its address is link-local, or not that of one host"
		default:
			to := target{addressOf(ip), member.Port}
			if local {
				to = p.locate(to)
			}
			choices = append(choices, choice{to, member.Priority, int(member.Weight)})
		}
	}
	if len(choices) == 0 {
		return nil, problem
	}
	return choices, ""
}

// preferRoutable keeps the node's loopback, which tasks on a bridge cannot reach, only if there is nothing else.
func preferRoutable(choices []choice) []choice {
	if slices.ContainsFunc(choices, func(c choice) bool { return !c.isLoopback() }) {
		return slices.DeleteFunc(choices, choice.isLoopback)
	}
	return choices
}
