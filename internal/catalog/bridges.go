package catalog

import (
	"net/netip"
	"slices"
)

const reasonBridged = "its address is on another node's container bridge, and here leads to some other container"

// Bridges are the container subnets of the node that we run on. Every node has the
// same ones, so an address in them means something only on its own node.
type Bridges struct {
	Node    string
	Subnets []netip.Prefix
}

func (b *Bridges) contain(address netip.Addr) bool {
	return slices.ContainsFunc(b.Subnets, func(subnet netip.Prefix) bool { return subnet.Contains(address) })
}

// shadow reports whether the instance's address leads, from here, to one of our own containers.
func (b *Bridges) shadow(instance *Instance, host *Host) bool {
	if len(b.Subnets) == 0 || instance.State == Skipped || instance.Registration.Node == b.Node {
		return false
	}
	return b.contain(instance.IP) || host != nil && slices.ContainsFunc(host.Addrs, b.contain)
}

// SetBridges withholds the instances that the bridges make unreachable. A change
// looks through all instances, but comes only a few times in a node's life.
func (s *Store) SetBridges(bridges Bridges) {
	s.mu.Lock()
	same := s.inputs.bridges.Node == bridges.Node && slices.Equal(s.inputs.bridges.Subnets, bridges.Subnets)
	s.mu.Unlock()
	if same {
		return
	}
	s.write(func() {
		s.inputs.bridges = bridges
		outdated := func(i *Instance) bool { return i.Unreachable != bridges.shadow(i, i.Host) }
		for _, old := range slices.Collect(s.next.allServices) {
			if old.hasCandidate(&filter{}, outdated) {
				s.refresh(old, old.everything(), outdated)
			}
		}
		// Else the addr names of what has just been withheld would linger.
		for left := range s.next.departed.Copy().Scan {
			if bridges.contain(left.endpoint.Addr()) {
				s.next.departed.Delete(left)
			}
		}
	})
}
