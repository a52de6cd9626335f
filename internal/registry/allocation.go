package registry

import (
	"errors"
	"time"
)

// ErrUnknownAllocation is an agent's word that an allocation does not exist. It is
// no proof: a server that is still replaying its log says the same.
var ErrUnknownAllocation = errors.New("unknown allocation")

// NoAnswerError is a failure to read checks in which the allocation's node had no say.
type NoAnswerError struct {
	Err error
	// NoPath is set if the servers work, and say that the node is not connected to them.
	NoPath bool
}

func (e *NoAnswerError) Error() string { return e.Err.Error() }
func (e *NoAnswerError) Unwrap() error { return e.Err }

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
	// Request is nil if only Nomad can tell what the check asks, as when its path holds a variable.
	Request *CheckRequest
}

// CheckRequest is what a check asks, and whom.
type CheckRequest struct {
	// Host is empty for the registration's address.
	Host              string
	Port              int
	Interval, Timeout time.Duration
	// Scheme is "http" or "https". It is empty for a TCP check, as is the rest.
	Scheme, Method, Path, Body string
	Header                     map[string][]string
	SkipVerify                 bool
}
