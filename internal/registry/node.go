package registry

// Node is a Nomad client. Any text in it comes from that node and may hold anything.
type Node struct {
	ID         string
	Name       string
	Datacenter string
	// Address is the host of the agent's advertised HTTP address.
	Address string
	// Gone is set if the node is down, or Nomad no longer has it.
	Gone bool
}
