package virtual

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// maxPorts is the most dns.port tags of one instance, each of which costs a route.
const maxPorts = 64

// endpoint is what the registrations behind one member of a set have in common.
type endpoint struct {
	target string
	port   uint16
}

func endpointOf(instance *catalog.Instance) endpoint { return endpoint{instance.Target, instance.Port} }

// portTable says which ports of a virtual address each instance is for. Failing instances
// count in making it, or an allocation's other ports would get their traffic.
type portTable struct {
	// tied has the ports that dns.port asks for, and open the endpoints that take any port.
	tied map[endpoint][]port
	open map[endpoint]bool
	// ambiguous is set if the name needs dns.port and has none.
	ambiguous bool
}

// allocation is what one allocation registers under a name.
type allocation struct {
	port            uint16
	several, tagged bool
}

// readPorts judges each allocation by itself, so that a new version of a job cannot take the
// old one out of service. wasOpen says that the name has had a route for any port until now.
func readPorts(service string, instances []*catalog.Instance, wasOpen bool, left *notes) portTable {
	table := portTable{tied: map[endpoint][]port{}, open: map[endpoint]bool{}}
	// taggedSince has the Raft index of each task's oldest tagged registration.
	allocs, taggedSince := map[string]allocation{}, map[block]uint64{}
	var untagged []*catalog.Instance
	for _, instance := range instances {
		memory.Pace()
		ports, problem := taggedPorts(instance.Registration)
		alloc := allocs[instance.Registration.Alloc]
		if instance.Port != 0 {
			alloc.several, alloc.port = alloc.several || alloc.port != 0 && alloc.port != instance.Port, instance.Port
		}
		switch at := endpointOf(instance); {
		case problem != "":
			alloc.tagged = true
			left.add(instance, problem)
		case len(ports) > 0:
			task, created := blockOf(service, instance).task(), instance.Registration.Created
			alloc.tagged, taggedSince[task] = true, min(cmp.Or(taggedSince[task], created), created)
			table.tied[at] = append(table.tied[at], ports...)
		case instance.Port != 0:
			untagged = append(untagged, instance)
		}
		allocs[instance.Registration.Alloc] = alloc
	}

	// An allocation that stops may have only such a port left for a moment.
	sidePorts := map[block]bool{}
	for _, instance := range untagged {
		if allocs[instance.Registration.Alloc].tagged && !wasOpen {
			sidePorts[blockOf(service, instance)] = true
		}
	}
	for _, instance := range untagged {
		alloc, own := allocs[instance.Registration.Alloc], blockOf(service, instance)
		since, taskIsTagged := taggedSince[own.task()]
		olderVersion := taskIsTagged && !sidePorts[own] && (wasOpen || instance.Registration.Created < since)
		switch {
		case table.tied[endpointOf(instance)] != nil:
		case alloc.tagged, len(table.tied) > 0 && !olderVersion:
			left.add(instance, "others have the tag dns.port and it has none")
		case alloc.several:
			table.ambiguous = true
			left.add(instance, "it has several ports, and none has the tag dns.port")
		default:
			table.open[endpointOf(instance)] = true
		}
	}
	table.ambiguous = table.ambiguous && len(table.tied)+len(table.open) == 0
	return table
}

// knownSidePorts has, for each name, the untagged registrations that were seen beside a
// tagged one of their allocation. They stay out while that one's task restarts.
type knownSidePorts map[name]map[string]bool

// without returns the instances but for side ports that are now alone, and notes the present ones.
func (k knownSidePorts) without(n name, instances []*catalog.Instance) []*catalog.Instance {
	isTagged := func(instance *catalog.Instance) bool {
		ports, problem := taggedPorts(instance.Registration)
		return len(ports) > 0 || problem != ""
	}
	taggedAllocs, before := map[string]bool{}, k[n]
	for _, instance := range instances {
		if isTagged(instance) {
			taggedAllocs[instance.Registration.Alloc] = true
		}
	}
	delete(k, n)
	if len(taggedAllocs)+len(before) == 0 {
		return instances
	}
	return slices.DeleteFunc(slices.Clone(instances), func(instance *catalog.Instance) bool {
		id, besideTagged := instance.Registration.ID, taggedAllocs[instance.Registration.Alloc]
		if isTagged(instance) || !besideTagged && !before[id] {
			return false
		}
		if k[n] == nil {
			k[n] = map[string]bool{}
		}
		k[n][id] = true
		return !besideTagged
	})
}

// block is a service block of a job, whatever the allocation.
type block struct{ job, owner, portLabel string }

func blockOf(service string, instance *catalog.Instance) block {
	registration := instance.Registration
	_, id, _ := strings.Cut(strings.ToLower(registration.ID), registration.Alloc)
	owner, portLabel, found := strings.Cut(id, "-"+service+"-")
	if !found {
		return block{job: registration.Job}
	}
	return block{registration.Job, owner, portLabel}
}

// task stands for all blocks of one task or group.
func (b block) task() block { return block{job: b.job, owner: b.owner} }

// routePorts returns, in order, the ports that need a route. A number that some tag ties
// to one protocol gets a route for each.
func (t portTable) routePorts() []port {
	asked := map[port]bool{}
	for _, ports := range t.tied {
		for _, p := range ports {
			asked[p] = true
		}
	}
	for _, p := range slices.Collect(maps.Keys(asked)) {
		if both := (port{number: p.number}); p != both && asked[both] {
			delete(asked, both)
			asked[port{p.number, tcp}], asked[port{p.number, udp}] = true, true
		}
	}
	if len(t.open) > 0 {
		asked[anyPort] = true
	}
	return slices.SortedFunc(maps.Keys(asked), port.compare)
}

func taggedPorts(registration *registry.Registration) (ports []port, problem string) {
	for name, value := range registration.TagOptions() {
		if name != "dns.port" {
			continue
		}
		digits, suffix, hasProtocol := strings.Cut(strings.ToLower(value), "/")
		number, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 16)
		protocol := protocols[strings.TrimSpace(suffix)]
		if err != nil || number == 0 || hasProtocol && protocol == 0 {
			return nil, fmt.Sprintf("its tag dns.port has the value %.20q, expected 1 to 65535, perhaps with /tcp or /udp", value)
		}
		ports = append(ports, port{uint16(number), protocol})
	}
	if len(ports) > maxPorts {
		return nil, fmt.Sprintf("it has %d dns.port tags, expected at most %d", len(ports), maxPorts)
	}
	return ports, ""
}

var protocols = map[string]uint8{"tcp": tcp, "udp": udp}
