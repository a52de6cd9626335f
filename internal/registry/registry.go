// Package registry holds the facts that flow from Nomad to the record set. It
// knows neither Nomad's API nor DNS.
package registry

import (
	"slices"
	"time"
)

// Key names a service as Nomad does: case matters.
type Key struct {
	Namespace string
	Service   string
}

// Registration is one instance of a service, cut down to what DNS needs.
// Any text in it comes from a job and may hold anything.
type Registration struct {
	// ID is "_nomad-task-<alloc>-<task, or group-NAME>-<service>-<port label>".
	ID         string
	Job        string
	Alloc      string
	Node       string
	Datacenter string
	Tags       []string
	Address    string
	Port       int
	// Created is the Raft index of the registration. A restarted task comes back
	// with the same ID and a higher Created.
	Created uint64
}

// Equal reports whether r and other say the same.
func (r Registration) Equal(other Registration) bool {
	return r.ID == other.ID && r.Job == other.Job && r.Alloc == other.Alloc && r.Node == other.Node &&
		r.Datacenter == other.Datacenter && r.Address == other.Address && r.Port == other.Port &&
		r.Created == other.Created && slices.Equal(r.Tags, other.Tags)
}

// Service is all that is known of one service. The zero value, but for its Key,
// says that the service is gone.
type Service struct {
	Key           Key
	Registrations Registrations
	// Unread is set if the service exists but its registrations were never read.
	Unread bool
	// StaleSince is when this service alone stopped following Nomad, if it did.
	StaleSince time.Time
}

// Gone reports whether Nomad no longer has the service.
func (s Service) Gone() bool { return s.Registrations.Len() == 0 && !s.Unread }

// Check is the latest result of one Nomad check in an allocation.
type Check struct {
	ID   string
	Name string
	// Service is the service's name, in which task-level variables such as
	// ${NOMAD_TASK_NAME} are still unexpanded.
	Service string
	// Group is "<job>.<group>[<index>]".
	Group string
	// Task is empty for a group's service.
	Task string
	// Status is "success", "failure" or "pending".
	Status string
	// Timestamp is when the check last ran, in Unix seconds by its node's clock.
	Timestamp int64
}

// Logger is the part of CoreDNS's plugin logger that the internal packages use.
type Logger interface {
	Infof(format string, args ...any)
	Warningf(format string, args ...any)
	Errorf(format string, args ...any)
}
