package registry

// Node is a Nomad client. Any text in it comes from that node and may hold anything.
type Node struct {
	ID         string
	Name       string
	Datacenter string
	// Address is the host of the agent's advertised HTTP address or, if only the node
	// itself can use that, the address that its tasks get. It may be empty.
	Address string
	// Gone is set if the node is down, or Nomad no longer has it.
	Gone bool
	// Ineligible is set if Nomad places nothing on the node, as during and after a drain.
	Ineligible bool
	// Disconnected is set if it misses its heartbeats, and a job's disconnect block keeps it from being down.
	Disconnected bool
}
