package registry

// What a service and a registration take in the watch, the record set and its indexes
// together, besides their texts. A test in package watch holds them to the heap.
const (
	serviceSize      = 560
	registrationSize = 340
	tagSize          = 16
	nodeSize         = 400
)

// Size returns about how many bytes it takes to serve the service.
func (s Service) Size() int {
	if s.Gone() {
		return 0
	}
	size := serviceSize + len(s.Key.Service)
	for i := range s.Registrations {
		size += registrationSize + len(s.Registrations[i].ID)
		for _, tag := range s.Registrations[i].Tags {
			size += tagSize + len(tag)
		}
	}
	return size
}

// Size returns about how many bytes it takes to serve the node.
func (n Node) Size() int {
	return nodeSize + len(n.ID) + len(n.Name) + len(n.Datacenter) + len(n.Address)
}
