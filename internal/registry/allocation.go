package registry

import "errors"

// ErrUnknownAllocation is an agent's word that an allocation does not exist. It is
// no proof: a server that is still replaying its log says the same.
var ErrUnknownAllocation = errors.New("unknown allocation")

// ServiceBlock is a service as an allocation's job declares it. Its names may
// hold ${variables}.
type ServiceBlock struct {
	// RegistrationID is the ID of the registration that it makes.
	RegistrationID string
	// Name and Task are what the results of its checks give as Service and Task.
	Name, Task string
	// Checks leaves out those that Nomad does not run because they equal an earlier one.
	Checks []CheckBlock
}

// CheckBlock is a check as a job declares it.
type CheckBlock struct {
	Name string
	// IDs are those that its result has in the known versions of Nomad, unless
	// the check holds a variable.
	IDs []string
}
