package registry

import (
	"slices"
	"strings"
	"time"
)

// Status says how far a cluster's data can be trusted.
type Status struct {
	// Loaded is set once there is a complete set of services, however old.
	Loaded bool
	// Synced is set once that set has come from Nomad rather than from disk.
	Synced bool
	// Index is the Raft index of the latest list of services.
	Index uint64
	// Newest is an index that no delivered service is newer than, and Complete one
	// up to which every change has been delivered. They go back only if Nomad does.
	Newest, Complete uint64
	// NodesLoaded is set once there is a complete set of nodes, however old.
	NodesLoaded bool
	// StaleSince is when the data stopped following Nomad; zero while it follows.
	StaleSince time.Time
	// Problem is the present trouble in a few fixed words, fit for any DNS client.
	Problem string
	// LastError is the latest error in full. It outlasts the trouble.
	LastError string
	Scope     Scope
}

// Equal reports whether s and other say the same.
func (s *Status) Equal(other *Status) bool {
	return s.Loaded == other.Loaded && s.Synced == other.Synced && s.NodesLoaded == other.NodesLoaded &&
		s.Index == other.Index && s.Newest == other.Newest && s.Complete == other.Complete && s.StaleSince.Equal(other.StaleSince) &&
		s.Problem == other.Problem && s.LastError == other.LastError && s.Scope.Equal(&other.Scope)
}

// Age is for how long the data has not followed Nomad.
func (s *Status) Age() time.Duration {
	if s.StaleSince.IsZero() {
		return 0
	}
	return time.Since(s.StaleSince)
}

// Earlier returns the earlier of two times, of which a zero one means never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Scope says for which namespaces a missing service is really missing.
type Scope struct {
	// Partial is set if there may be namespaces that the token cannot see.
	Partial bool
	// Readable lists the namespaces that it can see, if Partial.
	Readable []string
	// Denied lists the namespaces that Nomad is known to refuse, or that do not fit into memory whole.
	Denied []string
}

// Covers reports whether all services of the namespace are known, ignoring case.
func (s *Scope) Covers(namespace string) bool {
	same := func(name string) bool { return strings.EqualFold(name, namespace) }
	return !slices.ContainsFunc(s.Denied, same) && (!s.Partial || slices.ContainsFunc(s.Readable, same))
}

// Equal reports whether s and other say the same.
func (s *Scope) Equal(other *Scope) bool {
	return s.Partial == other.Partial && slices.Equal(s.Readable, other.Readable) && slices.Equal(s.Denied, other.Denied)
}

// Dump is all that is known of a cluster: what a reload or a restart carries over.
type Dump struct {
	Services []Service
	Nodes    []Node
	Status   Status
}
